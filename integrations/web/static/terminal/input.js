// The keyboard of one pane: a hidden field, so that dead keys, input methods and phones work.

import { toast } from "../dialogs.js";
import { h, render } from "../dom.js";
import { send } from "../socket.js";

const NAMED = /^(Enter|Escape|Tab|Backspace|Delete|Insert|Home|End|Page(Up|Down)|Arrow\w+|F([1-9]|1[0-2]))$/;
const EXTRA_KEYS = { escape: "Esc", tab: "Tab", "ctrl+c": "^C", left: "←", up: "↑", down: "↓", right: "→" };
const IS_MAC = navigator.platform.startsWith("Mac");

/** Ctrl+C goes to the program only if `onInterrupt` gives true. */
export function keyboardFor(paneId, { onType, onLeave, onInterrupt }) {
  const field = document.createElement("textarea");
  Object.assign(field, { className: "keyboard", tabIndex: -1, spellcheck: false, autocapitalize: "off" });
  field.ariaLabel = "Type into the pane. Control and ] leaves it.";
  const type = (kind, data) => {
    onType();
    if (!send({ type: kind, paneId, data }))
      toast("The server is not connected, so that was not typed.", true);
  };
  const flush = (event) => {
    if (event.isComposing || !field.value) return;
    type("text", field.value.replaceAll("\n", "\r"));
    field.value = "";
  };
  field.addEventListener("input", flush);
  field.addEventListener("compositionend", flush);
  field.onpaste = (event) => {
    event.preventDefault();
    type("paste", event.clipboardData.getData("text/plain"));
  };
  field.onkeydown = (event) => {
    const name = keyName(event);
    if (!name) return;
    event.preventDefault();
    if (name === "ctrl+]") onLeave();
    else if (name !== "ctrl+c" || onInterrupt()) type("key", name);
  };
  return { keyboard: field, extraKeys: extraKeys((name) => type("key", name)) };
}

/** Keep what is typed while a new pane opens. The function that it gives passes that on to the pane's field. */
export function typeAhead() {
  const field = Object.assign(document.createElement("textarea"), { className: "keyboard ahead" });
  const before = document.activeElement;
  document.body.append(field);
  field.focus({ preventScroll: true });
  return (keyboard) => {
    if (document.activeElement === field) (keyboard || before).focus({ preventScroll: true });
    field.remove();
    if (!keyboard) return;
    keyboard.value = field.value;
    keyboard.dispatchEvent(new InputEvent("input"));
  };
}

/** The keys that a phone's keyboard lacks. */
function extraKeys(press) {
  const bar = Object.assign(document.createElement("div"), { className: "extra-keys" });
  // The field must keep the focus, or the phone puts its keyboard away.
  bar.onmousedown = (event) => event.preventDefault();
  const key = ([name, label]) =>
    h("button", { tabindex: -1, "aria-label": name, onclick: () => press(name) }, label);
  render(bar, Object.entries(EXTRA_KEYS).map(key));
  return bar;
}

/** The pane host's name for a key, unless it is text or the browser's own. */
function keyName(event) {
  const { key, ctrlKey, altKey, shiftKey } = event;
  if (event.isComposing || event.metaKey) return null;
  const held = `${ctrlKey ? "ctrl+" : ""}${altKey ? "alt+" : ""}`;
  if (NAMED.test(key)) {
    if (shiftKey && key === "Insert") return null;
    return `${held}${shiftKey ? "shift+" : ""}${key.replace("Arrow", "").toLowerCase()}`;
  }
  // AltGr, and Option on a Mac, make characters.
  if (!held || key.length > 1 || event.getModifierState("AltGraph") || (IS_MAC && !ctrlKey)) return null;
  const isBrowsers = (shiftKey && /[a-z]/i.test(key)) || (!IS_MAC && key === "v");
  if (ctrlKey && (isBrowsers || !/[a-z@[\]\\^_/ ]/i.test(key))) return null;
  return held + (key === " " ? "space" : key);
}
