// What appears over the page: questions, menus and notices.

import { h, render } from "./dom.js";

export function toast(text, isProblem = false) {
  const toasts = document.getElementById("toasts");
  if ([...toasts.children].some((shown) => shown.textContent === text)) return;
  const node = Object.assign(document.createElement("div"), {
    textContent: text,
    onclick: () => node.remove(),
  });
  node.className = isProblem ? "toast problem" : "toast";
  toasts.append(node);
  setTimeout(() => node.remove(), isProblem ? 12000 : 3500);
}

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  } catch {
    toast("The browser does not allow copying here. Select the text and copy it.", true);
  }
}

/** `content` is given the function that closes the dialog, whose argument is the result. */
function open(className, label, content, place = () => {}) {
  return new Promise((resolve) => {
    const dialog = Object.assign(document.createElement("dialog"), { className, ariaLabel: label });
    const close = (result) => {
      dialog.close();
      resolve(result);
    };
    dialog.onclose = () => {
      dialog.remove();
      // What opened it may have gone meanwhile.
      if (document.activeElement === document.body)
        document.querySelector("main").focus({ preventScroll: true });
      resolve(null);
    };
    // A stray click must not throw away what was written.
    dialog.onpointerdown = ({ target }) => {
      if (target === dialog && !dialog.querySelector("textarea")?.value) close(null);
    };
    render(dialog, content(close));
    document.body.append(dialog);
    dialog.showModal();
    place(dialog);
  });
}

/** The fields' values by name, or null if the person backs out. */
export function ask({ title, body, fields = [], confirm = "OK", cancel = "Cancel", danger = false }) {
  const form = (close) => {
    const onsubmit = (event) => {
      event.preventDefault();
      close(Object.fromEntries(new FormData(event.target)));
    };
    return h(
      "form",
      { onsubmit },
      h("h2", null, title),
      body && h(".dialog-body", null, body),
      fields.map(field),
      h(
        ".actions",
        null,
        cancel && h("button.button", { type: "button", onclick: () => close(null) }, cancel),
        h(
          "button.button",
          { class: danger ? "danger" : "primary", autofocus: !fields.length && !danger },
          confirm,
        ),
      ),
    );
  };
  return open("dialog", title, form, (dialog) => {
    dialog.querySelector("input, textarea, select")?.focus();
    dialog.querySelector("input")?.select();
  });
}

/** The reply, or null if the person backs out. A text that is refused comes back, with the reason. */
export async function sendText(question, field, send) {
  const given = await ask({ ...question, fields: [{ ...field, name: "text", long: true }] });
  if (!given) return null;
  const reply = await send(given.text || null);
  if (reply.ok) return reply;
  if (!given.text) return null;
  return sendText({ ...question, body: reply.error }, { ...field, value: given.text }, send);
}

function field({ label, long, options, ...props }) {
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
  };
  const control = options
    ? h(
        "select",
        props,
        options.map(([value, text]) => h("option", { value }, text)),
      )
    : h(long ? "textarea" : "input", { autocomplete: "off", ...(long && { rows: 4, onkeydown }), ...props });
  return h("label.field", null, h("span", null, label), control);
}

/** Items are `{label, run, hint, danger}`. */
export async function menu(anchor, label, items) {
  const onkeydown = ({ key, target }) => {
    if (key === "ArrowDown") (target.nextSibling ?? target.parentNode.firstChild).focus();
    if (key === "ArrowUp") (target.previousSibling ?? target.parentNode.lastChild).focus();
  };
  const entry = (close, item) =>
    h(
      "button",
      { role: "menuitem", class: item.danger && "danger", onclick: () => close(item) },
      item.label,
      item.hint && h("kbd", { "aria-hidden": true }, item.hint),
    );
  const list = (close) =>
    h(
      "div",
      { role: "menu", onkeydown },
      items.filter(Boolean).map((item) => entry(close, item)),
    );
  const place = ({ style, offsetWidth, offsetHeight }) => {
    const { right, bottom } = anchor.getBoundingClientRect();
    style.left = `${Math.max(right - offsetWidth, 8)}px`;
    style.top = `${Math.max(Math.min(bottom + 4, innerHeight - offsetHeight - 8), 8)}px`;
  };
  (await open("menu", label, list, place))?.run();
}
