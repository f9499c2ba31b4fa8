// One pane's screen. It holds still while the person selects in it or reads its scrollback.

import { toast } from "../dialogs.js";
import { call } from "../socket.js";
import { act, redraw } from "../store.js";
import { keyboardFor } from "./input.js";
import { paintRows } from "./paint.js";

const div = (className = "") => Object.assign(document.createElement("div"), { className });

export class Screen {
  element = div("screen");
  onLeave = () => {};
  #sheet = div("sheet");
  #history = div("history");
  #rows = div("rows");
  #caret = div("caret");
  #runs = [];
  #frame = null;
  #isScrolledBack = false;
  #wasHeld = false;

  constructor(paneId) {
    this.paneId = paneId;
    const input = keyboardFor(paneId, { onType: () => this.resume(), onLeave: () => this.onLeave() });
    this.keyboard = input.keyboard;
    this.extraKeys = input.extraKeys;
    const live = div("live");
    live.append(this.#rows, this.#caret);
    this.#sheet.append(this.#history, live);
    this.element.append(this.#sheet);
    this.element.tabIndex = -1;
    this.element.onclick = () => this.#isSelected() || this.keyboard.focus({ preventScroll: true });
    this.element.addEventListener("wheel", ({ deltaY }) => this.#onWheel(deltaY), { passive: true });
  }

  receive(frame) {
    this.#frame = frame;
    for (const [index, runs] of frame.changed) this.#runs[index] = runs;
    this.#runs = Array.from({ length: frame.rows }, (_, index) => this.#runs[index] ?? []);
  }

  get isHeld() {
    return this.#isScrolledBack || this.#isSelected();
  }

  paint() {
    if (this.#wasHeld !== this.isHeld) redraw();
    this.#wasHeld = this.isHeld;
    if (!this.#frame || this.isHeld) return;
    const { cols, caret } = this.#frame;
    // Blank rows at the bottom would push the last output out of a small frame.
    const used =
      Math.max(
        this.#runs.findLastIndex((runs) => runs.length),
        caret?.[0] ?? 0,
      ) + 1;
    paintRows(this.#rows, this.#runs.slice(0, used));
    this.element.style.setProperty("--cols", cols);
    this.#caret.hidden = !caret;
    if (caret) this.#caret.style.inset = `${caret[0]}lh auto auto ${caret[1]}ch`;
    this.#frame = null;
  }

  async scrollBack(pixels = this.element.clientHeight * 0.8) {
    if (!this.#isScrolledBack) {
      this.#isScrolledBack = true;
      const reply = await call("read_scrollback", { paneId: this.paneId });
      if (!reply.ok) toast(reply.error, true);
      if (!this.#isScrolledBack || !reply.rows?.length) return this.resume();
      paintRows(this.#history, reply.rows);
      redraw();
    }
    this.element.scrollBy(0, -pixels);
  }

  resume() {
    this.element.scrollTop = 0;
    if (!this.isHeld) return;
    if (this.#isSelected()) getSelection().empty();
    this.#isScrolledBack = false;
    this.#history.replaceChildren();
    this.paint();
    redraw();
  }

  /** Give the terminal as many cells as its frame holds at full text size. */
  fit() {
    const cell = div("cell");
    this.element.append(cell);
    const { width, height } = cell.getBoundingClientRect();
    cell.remove();
    const cols = Math.max(Math.floor((this.element.clientWidth - 20) / width) - 1, 20);
    const rows = Math.max(Math.floor((this.element.clientHeight - 16) / height), 5);
    act("resize_pane", { paneId: this.paneId, cols, rows });
  }

  text() {
    return [...this.#history.children, ...this.#rows.children]
      .map((row) => row.textContent)
      .join("\n")
      .trimEnd();
  }

  #isSelected() {
    const selection = getSelection();
    return !selection.isCollapsed && this.element.contains(selection.anchorNode);
  }

  // It is laid out from the bottom, so scrollTop is 0 there and negative above.
  #onWheel(delta) {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (delta < 0 && !this.#isScrolledBack && clientHeight - scrollTop >= scrollHeight - 1)
      this.scrollBack(-delta);
    else if (delta > 0 && scrollTop > -1 && !this.#isSelected()) this.resume();
  }
}
