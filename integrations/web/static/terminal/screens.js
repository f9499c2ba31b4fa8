// The screens on show, and the frames that the server sends for them.

import { on, send } from "../socket.js";
import { Screen } from "./screen.js";

const SCREENS_A_TURN = 3;
const REST_MS_A_SCREEN = 10;

const screens = new Map();
const due = new Set();
let watched = "";

export function screenOf(paneId) {
  if (!screens.has(paneId)) screens.set(paneId, new Screen(paneId));
  return screens.get(paneId);
}

/** After each drawing: forget the screens that it left out, and ask for the others. */
export function watchShown() {
  for (const [paneId, screen] of screens) if (!screen.element.isConnected) screens.delete(paneId);
  const paneIds = [...screens.keys()];
  if (watched !== paneIds.join() && send({ type: "watch", paneIds })) watched = paneIds.join();
}

/** A few screens in each turn, the focused one first, so that typing stays quick beside many busy panes. */
function paintSome() {
  const isFocused = (paneId) => screens.get(paneId)?.keyboard === document.activeElement;
  const focused = [...due].find(isFocused);
  const turn = [...due].filter((paneId) => paneId !== focused).slice(0, SCREENS_A_TURN);
  for (const paneId of focused ? [focused, ...turn] : turn) {
    due.delete(paneId);
    screens.get(paneId)?.paint();
  }
  if (focused) send({ type: "drawn", paneIds: [focused] });
  if (turn.length) setTimeout(() => send({ type: "drawn", paneIds: turn }), REST_MS_A_SCREEN * screens.size);
  if (due.size) requestAnimationFrame(paintSome);
}

on("state", () => (watched = ""));
on("frames", ({ frames }) => {
  // A hidden tab draws nothing, and so is sent nothing more.
  if (!due.size) requestAnimationFrame(paintSome);
  for (const [paneId, frame] of Object.entries(frames)) {
    screens.get(paneId)?.receive(frame);
    due.add(paneId);
  }
});
document.addEventListener("selectionchange", () => screens.forEach((screen) => screen.paint()));
document.addEventListener("copy", (event) => {
  const text = [...screens.values()].map((screen) => screen.selectedText()).find(Boolean);
  if (!text) return;
  event.clipboardData.setData("text/plain", text);
  event.preventDefault();
});
