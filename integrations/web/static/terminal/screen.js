// One pane's screen. It holds still while the person selects in it or reads its scrollback.

import { copy, toast } from "../dialogs.js";
import { call } from "../socket.js";
import { act, redraw } from "../store.js";
import { keyboardFor } from "./input.js";
import { passMouseOn } from "./mouse.js";
import { paintRows, textOf } from "./paint.js";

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
  #isPainted = true;
  #isPressed = false;
  #isScrolledBack = false;
  #wasHeld = false;

  constructor(paneId) {
    this.paneId = paneId;
    const input = keyboardFor(paneId, {
      onType: () => this.resume(),
      onLeave: () => this.onLeave(),
      onInterrupt: () => !this.#isSelected() || void copy(this.selectedText()),
    });
    this.keyboard = input.keyboard;
    this.extraKeys = input.extraKeys;
    const live = div("live");
    live.append(this.#rows, this.#caret);
    this.#sheet.append(this.#history, live);
    this.element.append(this.#sheet);
    this.element.tabIndex = -1;
    this.element.onclick = ({ detail }) => {
      if (detail < 2 && !this.#isSelected()) this.keyboard.focus({ preventScroll: true });
    };
    passMouseOn(this, (event) => this.#cellAt(event));
    this.element.addEventListener("mousedown", (event) => this.#holdUntilRelease(event));
    this.element.addEventListener("wheel", ({ deltaY }) => this.#onWheel(deltaY), { passive: true });
  }

  receive(frame) {
    this.#frame = frame;
    this.#isPainted = false;
    for (const [index, runs] of frame.changed) this.#runs[index] = runs;
    this.#runs = Array.from({ length: frame.rows }, (_, index) => this.#runs[index] ?? []);
  }

  get isHeld() {
    return this.#isScrolledBack || this.#isSelected();
  }

  paint() {
    if (this.#wasHeld !== this.isHeld) redraw();
    this.#wasHeld = this.isHeld;
    if (this.#isPainted || this.isHeld || this.#isPressed) return;
    const { cols, caret, wrapped } = this.#frame;
    // Blank rows at the bottom would push the last output out of a small frame.
    const used =
      Math.max(
        this.#runs.findLastIndex((runs) => runs.length),
        caret?.[0] ?? 0,
      ) + 1;
    paintRows(this.#rows, this.#runs.slice(0, used), (row) => wrapped.includes(row), cols);
    this.element.style.setProperty("--cols", cols);
    this.#caret.hidden = !caret;
    if (caret) this.#caret.style.inset = `${caret[0]}lh auto auto ${caret[1]}ch`;
    this.#isPainted = true;
  }

  async scrollBack(pixels = this.element.clientHeight * 0.8) {
    if (!this.#frame) return;
    if (!this.#isScrolledBack) {
      this.#isScrolledBack = true;
      const reply = await call("read_scrollback", { paneId: this.paneId });
      if (!reply.ok) toast(reply.error, true);
      if (!this.#isScrolledBack || !reply.rows?.length) return this.resume();
      // The program has gone on since the last frame, so the screen must be that of the same moment.
      const [wrapped, { cols }] = [new Set(reply.wrapped), this.#frame];
      const used = reply.screen.findLastIndex((runs) => runs.length) + 1;
      paintRows(this.#history, reply.rows, (row) => wrapped.has(row), cols);
      paintRows(this.#rows, reply.screen.slice(0, used), (row) => wrapped.has(reply.rows.length + row), cols);
      this.#caret.hidden = true;
      this.#isPainted = false;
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

  text(range = null) {
    const text = textOf([...this.#history.children, ...this.#rows.children], range);
    return range ? text : text.trimEnd();
  }

  /** Null if nothing in it is selected. */
  selectedText() {
    return this.#isSelected() ? this.text(getSelection().getRangeAt(0)) : null;
  }

  #isSelected() {
    const selection = getSelection();
    return (
      !selection.isCollapsed &&
      [selection.anchorNode, selection.focusNode].some((end) => this.element.contains(end))
    );
  }

  /** A selection that is only beginning would be lost if its row were painted again. */
  #holdUntilRelease({ defaultPrevented, button }) {
    if (defaultPrevented || button) return;
    this.#isPressed = true;
    const released = new AbortController();
    const release = () => {
      released.abort();
      this.#isPressed = false;
      this.paint();
    };
    for (const type of ["mouseup", "dragend", "blur"])
      addEventListener(type, release, { signal: released.signal });
  }

  #cellAt({ clientX, clientY }) {
    if (!this.#frame?.wants_mouse || this.isHeld) return null;
    const { left, top } = this.#rows.getBoundingClientRect();
    const probe = this.#rows.appendChild(div("probe"));
    const { width, height } = probe.getBoundingClientRect();
    probe.remove();
    const within = (value, count) => Math.min(Math.max(Math.floor(value), 0), count - 1);
    const { cols, rows } = this.#frame;
    return {
      column: within((clientX - left) / (width / cols), cols),
      row: within((clientY - top) / height, rows),
    };
  }

  // It is laid out from the bottom, so scrollTop is 0 there and negative above.
  #onWheel(delta) {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (delta < 0 && !this.#isScrolledBack && clientHeight - scrollTop >= scrollHeight - 1)
      this.scrollBack(-delta);
    else if (delta > 0 && scrollTop > -1 && !this.#isSelected()) this.resume();
  }
}
