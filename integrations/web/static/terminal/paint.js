// Rows of the pane host's runs, as elements.

import { render } from "../dom.js";

const REVERSE = 7;
const CLASSES = { 1: "bold", 2: "faint", 3: "italic", 4: "underline", 8: "hidden", 9: "strike" };
const ASCII = /^[ -~]*$/;
const contents = new WeakMap();

/** A row that has only moved keeps its element, so scrolling lays out the new rows alone. */
export function paintRows(parent, rows) {
  const spare = Map.groupBy(parent.children, (row) => contents.get(row));
  const row = (runs) => {
    const content = JSON.stringify(runs);
    const kept = spare.get(content)?.shift();
    if (kept) return kept;
    const made = document.createElement("div");
    made.append(...runs.map(piece));
    contents.set(made, content);
    return made;
  };
  render(parent, rows.map(row));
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
