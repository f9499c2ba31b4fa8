// One pane in its frame.

import { copy, menu, toast } from "../dialogs.js";
import { h } from "../dom.js";
import { colour } from "../format.js";
import { iconButton } from "../icons.js";
import { focusWhenDrawn, isPlain } from "../shortcuts.js";
import { act, query } from "../store.js";
import { screenOf } from "../terminal/screens.js";
import { close, handBack, move, rename, takeOver, zoom } from "./pane-actions.js";
import { activityOf, button, dot } from "./parts.js";
import { statusStrip } from "./statuses.js";

const TEXT_SIZE = 13;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function paneFrame(pane, tab, { config, statuses, task }) {
  const { paneId, rect, label } = pane;
  const screen = screenOf(paneId);
  screen.onLeave = () => handBack(pane);
  const isZoomed = tab.zoomedPaneId === paneId;
  const activity = activityOf(pane);
  const logo = config?.logo && query("read_pane_logo", { paneId }, config.logo)?.url;
  const props = {
    key: paneId,
    id: paneId,
    tabindex: 0,
    "aria-label": label,
    class: tab.focusedPaneId === paneId && "focused",
    vars: { ...rect, frame: colour(pane.color), ...look(pane, config) },
    onpointerdown: () => (tab.focusedPaneId !== paneId ? act("focus_pane", { paneId }) : null),
    onkeydown: (event) => onKey(event, pane, tab, screen),
  };
  return h(
    "section.pane",
    props,
    h(
      "header",
      { ondblclick: ({ target }) => target.closest("button") || zoom(pane, tab) },
      logo ? h("img.logo", { src: logo, alt: "" }) : h("span.swatch"),
      h(".grow", null, h("strong.label", null, label), h("span.after", null, task ?? pane.subtitle)),
      h("span.activity", null, dot(activity), h("span", { "aria-hidden": true }, activity[0])),
      iconButton(
        isZoomed ? "unzoom" : "zoom",
        isZoomed ? "Show the other panes" : "Zoom",
        () => zoom(pane, tab),
        { class: "zoom" },
      ),
      iconButton("more", `Actions for ${label}`, ({ currentTarget }) =>
        paneMenu(currentTarget, pane, tab, screen),
      ),
    ),
    h(
      ".glass",
      { class: isFiltered(config) && "filtered" },
      screen.keyboard,
      screen.element,
      screen.isHeld && button("Back to live", () => screen.resume(), "small resume"),
    ),
    screen.extraKeys,
    statusStrip(statuses),
    pane.manual &&
      h(
        ".taken",
        null,
        h(
          "span.grow",
          null,
          "Manual",
          h("span.detail", null, ": you have the keyboard, and agents can only read"),
        ),
        button("Hand back", () => handBack(pane), "small"),
      ),
  );
}

const isFiltered = (config) =>
  config && [config.brightness, config.contrast, config.saturation].some((level) => level !== 50);

function look(pane, config) {
  const {
    textSize = 50,
    brightness = 50,
    contrast = 50,
    saturation = 50,
    foreground,
    background,
  } = config ?? {};
  return {
    "text-size": `${(pane.fontSize ?? TEXT_SIZE) * 2 ** ((textSize - 50) / 50)}px`,
    "text-scale": 2 ** ((textSize - 50) / 50),
    filter: `brightness(${0.5 + brightness / 100}) contrast(${0.5 + contrast / 100}) saturate(${saturation / 50})`,
    ink: foreground,
    paper: background,
  };
}

function paneMenu(anchor, pane, tab, screen) {
  const isRunning = pane.status === "running";
  menu(anchor, pane.label, [
    isRunning &&
      !pane.manual && { label: "Take over", run: () => takeOver(pane).then(() => screen.keyboard.focus()) },
    pane.manual && { label: "Hand back", hint: "Ctrl+]", run: () => handBack(pane) },
    { label: "Scroll back", hint: "PgUp", run: () => screen.scrollBack() },
    { label: "Copy the text", run: () => copy(screen.text()) },
    isRunning && { label: "Fit the terminal to its frame", run: () => screen.fit() },
    { label: "Rename", hint: "Alt+R", run: () => rename(pane) },
    { label: "Move", hint: "Alt+M", run: () => move(pane, tab) },
    !isRunning && { label: "Restart", run: () => act("restart_pane", { paneId: pane.paneId }) },
    { label: "Close", hint: "Alt+X", danger: true, run: () => close(pane) },
  ]);
}

/** A letter alone does nothing, as the person may believe that they are typing into the pane. */
function onKey(event, pane, tab, screen) {
  if (event.target !== event.currentTarget || event.ctrlKey || event.metaKey) return;
  const withAlt = {
    z: () => zoom(pane, tab),
    r: () => rename(pane),
    m: () => move(pane, tab),
    x: () => close(pane),
  };
  const plain = {
    Enter: () => screen.keyboard.focus(),
    Escape: () => document.querySelector("main").focus(),
    PageUp: () => screen.scrollBack(),
    PageDown: () => screen.element.scrollBy(0, screen.element.clientHeight * 0.8),
    End: () => screen.resume(),
  };
  // On a Mac, Option changes the character.
  let action = event.altKey
    ? (withAlt[event.key] ?? withAlt[event.code.slice(3).toLowerCase()])
    : plain[event.key];
  if (isPlain(event) && event.key in DIRECTIONS) action = () => step(pane, tab, DIRECTIONS[event.key]);
  else if (isPlain(event) && event.key.length === 1)
    action = () => toast("Press Enter to type into the pane, or Esc to leave it.");
  if (!action) return;
  event.preventDefault();
  action();
}

/** To the nearest pane in that direction, or to the next in order where only one shows. */
function step(pane, { panes }, [dx, dy]) {
  const centre = ({ rect }) => [rect.x + rect.width / 2, rect.y + rect.height / 2];
  const offset = (other) => centre(other).map((value, axis) => value - centre(pane)[axis]);
  const isAhead = (other) => offset(other)[0] * dx + offset(other)[1] * dy > 0.001;
  const cost = (other) => Math.hypot(offset(other)[0] * (dx ? 1 : 10), offset(other)[1] * (dy ? 1 : 10));
  const next = panes.every((one) => one.rect)
    ? panes.filter(isAhead).sort((one, other) => cost(one) - cost(other))[0]
    : panes.at((panes.indexOf(pane) + dx + dy) % panes.length);
  if (!next) return;
  act("focus_pane", { paneId: next.paneId });
  focusWhenDrawn(next.paneId);
}
