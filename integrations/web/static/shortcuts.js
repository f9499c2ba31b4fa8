// Keys that work anywhere outside a field or a pane.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { go } from "./route.js";

export const VIEWS = { work: "Work", workspace: "Workspace", tasks: "Tasks", org: "Organisation" };
const KEYS = [
  ["1 2 3 4", Object.values(VIEWS).join(", ")],
  ["/", "Search the tasks"],
  ["J K", "Go to the next or the previous file or commit"],
  ["↑ ↓", "Go from line to line of a file"],
  ["C", "Comment on the line. Ctrl+Enter adds the comment."],
  ["V S T", "Mark the file as viewed, switch the layout, filter the files"],
  ["Shift+S Shift+L", "Send the comments back, land the goal"],
  ["← → ↑ ↓", "Go from pane to pane"],
  ["Enter", "Type into the pane, which takes it over"],
  ["Ctrl+]", "Stop typing, and hand the pane back"],
  ["Alt+Z Alt+R Alt+M Alt+X", "Zoom, rename, move or close the pane"],
  ["Esc", "Leave the pane, so that the other keys work"],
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

/** Not in a pane either, where what is typed is most likely meant for its program. */
export const isShortcut = (event) =>
  isPlain(event) && !event.target.closest("input, textarea, select, dialog, .pane");

export function onShortcut(event) {
  if (!isShortcut(event)) return;
  const name = event.shiftKey ? `Shift+${event.key.toUpperCase()}` : event.key;
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(name)}"]`);
  const view = Object.keys(VIEWS)[Number(event.key) - 1];
  if (view) go(view);
  else if (control) {
    event.preventDefault();
    control[control.matches("input") ? "focus" : "click"]();
  } else if (event.key === "?") showShortcuts();
  else if (event.key.startsWith("Arrow")) document.querySelector(".pane.focused")?.focus();
  else if (event.key === "/") {
    event.preventDefault();
    if (!document.getElementById("search")) go("tasks");
    focusWhenDrawn("search");
  }
}

export const focusWhenDrawn = async (id) => (await whenDrawn(id))?.focus();

/** The element, or null if it does not come. */
export async function whenDrawn(id, waitMs = 5000) {
  const deadline = Date.now() + waitMs;
  while (!document.getElementById(id) && Date.now() < deadline) await new Promise(requestAnimationFrame);
  return document.getElementById(id);
}
