// Keys that work anywhere outside a field or a terminal.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { go } from "./route.js";

export const VIEWS = { work: "Work", workspace: "Workspace", tasks: "Tasks", org: "Organisation" };
const KEYS = [
  ["1 2 3 4", Object.values(VIEWS).join(", ")],
  ["/", "Search the tasks"],
  ["← → ↑ ↓", "Go from pane to pane"],
  ["Enter", "Type into the pane, which takes it over"],
  ["Ctrl+]", "Stop typing, and hand the pane back"],
  ["Z R M X", "Zoom, rename, move or close the pane"],
  ["PageUp End", "Scroll the pane back, and return"],
];

export function showShortcuts() {
  const row = ([keys, what]) => [
    h(
      "dt",
      null,
      keys.split(" ").map((key) => h("kbd", null, key)),
    ),
    h("dd", null, what),
  ];
  ask({ title: "Keyboard", body: h("dl.shortcuts", null, KEYS.map(row)), confirm: "Close", cancel: null });
}

export const isPlain = (event) => !(event.ctrlKey || event.metaKey || event.altKey);

export function onShortcut(event) {
  if (!isPlain(event) || event.target.closest("input, textarea, select, dialog")) return;
  const view = Object.keys(VIEWS)[Number(event.key) - 1];
  if (view) go(view);
  else if (event.key === "?") showShortcuts();
  else if (event.key.startsWith("Arrow") && !event.target.closest(".pane"))
    document.querySelector(".pane.focused")?.focus();
  else if (event.key === "/") {
    event.preventDefault();
    if (!document.getElementById("search")) go("tasks");
    focusWhenDrawn("search");
  }
}

export function focusWhenDrawn(id, frames = 60) {
  const element = document.getElementById(id);
  if (element) element.focus();
  else if (frames) requestAnimationFrame(() => focusWhenDrawn(id, frames - 1));
}
