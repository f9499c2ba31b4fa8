// The mouse of one pane, for a program that asked for it. With Shift it selects text, as in any terminal.

import { send } from "../socket.js";

const [ALT, CTRL, WHEEL_UP, WHEEL_DOWN] = [8, 16, 64, 65];

/** `cellAt` gives an event's column and row, or null while the program is not to have the mouse. */
export function passMouseOn({ element, keyboard, paneId }, cellAt) {
  let pressed = null;
  const report = (action, button, event, cell) => {
    const held = (event.altKey ? ALT : 0) + (event.ctrlKey ? CTRL : 0);
    send({ type: "mouse", paneId, action, button: button + held, ...cell });
  };
  const wanted = (event) => !event.shiftKey && cellAt(event);
  const follow = (event) => {
    const cell = cellAt(event) ?? pressed.cell;
    if (event.type === "mouseup") {
      report("release", pressed.button, event, cell);
      removeEventListener("mousemove", follow);
      removeEventListener("mouseup", follow);
    } else if (cell.row !== pressed.cell.row || cell.column !== pressed.cell.column)
      report("drag", pressed.button, event, cell);
    pressed.cell = cell;
  };
  element.addEventListener("mousedown", (event) => {
    const cell = wanted(event);
    // The second half of a double click on something that has gone, such as Hand back, is not meant for it.
    if (!cell || event.button > 2 || (event.detail > 1 && document.activeElement !== keyboard)) return;
    event.preventDefault();
    keyboard.focus({ preventScroll: true });
    pressed = { button: event.button, cell };
    report("press", event.button, event, cell);
    addEventListener("mousemove", follow);
    addEventListener("mouseup", follow);
  });
  element.addEventListener("contextmenu", (event) => wanted(event) && event.preventDefault());
  const onWheel = (event) => {
    // Only while the person types there, or scrolling past a pane would take it over.
    const cell = document.activeElement === keyboard && event.deltaY && wanted(event);
    if (!cell) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    report("press", event.deltaY < 0 ? WHEEL_UP : WHEEL_DOWN, event, cell);
  };
  element.addEventListener("wheel", onWheel, { passive: false });
}
