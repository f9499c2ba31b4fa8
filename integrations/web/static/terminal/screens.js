// The screens on show, and the frames that the server sends for them.

import { on, send } from "../socket.js";
import { Screen } from "./screen.js";

const screens = new Map();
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

const paintAll = () => screens.forEach((screen) => screen.paint());

on("state", () => (watched = ""));
on("frames", ({ frames }) => {
  for (const [paneId, frame] of Object.entries(frames)) screens.get(paneId)?.receive(frame);
  // A hidden tab draws nothing, and so is sent nothing more.
  requestAnimationFrame(() => {
    paintAll();
    send({ type: "drawn" });
  });
});
document.addEventListener("selectionchange", paintAll);
