// Rows of the pane host's runs, as elements.

import { render } from "../dom.js";

const REVERSE = 7;
const CLASSES = { 1: "bold", 2: "faint", 3: "italic", 4: "underline", 8: "hidden", 9: "strike" };
const ASCII = /^[ -~]*$/;
const contents = new WeakMap();

/** A row that has only moved keeps its element, so scrolling lays out the new rows alone. */
export function paintRows(parent, rows, wraps, cols) {
  const spare = Map.groupBy(parent.children, (row) => contents.get(row));
  const row = (runs, index) => {
    const content = JSON.stringify([runs, wraps(index)]);
    const kept = spare.get(content)?.shift();
    if (kept) return kept;
    const made = document.createElement("div");
    made.append(...runs.map(piece));
    if (wraps(index)) {
      // Blanks at its end are part of the line, but for one that a wide character did not fit into.
      const blanks = cols - runs.reduce((sum, [, columns]) => sum + columns, 0);
      const [text = "", columns] = rows[index + 1]?.[0] ?? [];
      const isWide = columns === 2 && !ASCII.test(text) && [...text].length === 1;
      made.append(" ".repeat(Math.max(blanks - isWide, 0)));
      made.className = "wraps";
    }
    contents.set(made, content);
    return made;
  };
  render(parent, rows.map(row));
}

/** The text of rows, or of their part in a range. A line that wraps stays one line. */
export function textOf(rows, range = null) {
  const part = (row) => {
    const own = new Range();
    own.selectNodeContents(row);
    if (range && row.contains(range.startContainer)) own.setStart(range.startContainer, range.startOffset);
    if (range && row.contains(range.endContainer)) own.setEnd(range.endContainer, range.endOffset);
    return own.toString();
  };
  return rows
    .filter((row) => !range || range.intersectsNode(row))
    .map((row, at, all) => part(row) + (row.className === "wraps" || at === all.length - 1 ? "" : "\n"))
    .join("");
}

function piece([text, columns, foreground, background, attributes]) {
  const isAscii = ASCII.test(text);
  if (isAscii && foreground === null && background === null && !attributes.length) return text;
  const span = document.createElement("span");
  let [ink, paper] = [cssColour(foreground), cssColour(background)];
  if (attributes.includes(REVERSE)) [ink, paper] = [paper || "var(--paper)", ink || "var(--ink)"];
  span.textContent = text;
  span.className = attributes
    .map((code) => CLASSES[code])
    .join(" ")
    .trim();
  if (ink) span.style.color = ink;
  if (paper) span.style.backgroundColor = paper;
  if (!isAscii) {
    // A glyph from a fallback font must not push its neighbours out of their columns.
    span.classList.add("boxed");
    span.style.width = `${columns}ch`;
  }
  return span;
}

function cssColour(colour) {
  if (colour === null) return "";
  if (Array.isArray(colour)) return `rgb(${colour})`;
  if (colour < 16) return `var(--ansi-${colour})`;
  if (colour >= 232) return cssColour(Array(3).fill(8 + 10 * (colour - 232)));
  const level = (place) => Math.floor((colour - 16) / place) % 6;
  return cssColour([36, 6, 1].map(level).map((step) => step && 55 + 40 * step));
}
