// Parts of a long view that exist only near the screen. The rest is empty space of the same height.

import { h } from "./dom.js";
import { redraw } from "./store.js";

const heights = new Map();
// Kept, so that drawing passes over them.
const spaces = new Map();
let near = new Set();

/** `draw` may give nothing while it loads. `estimate` is the height in pixels until the part has been seen. */
export function lazy(key, estimate, draw) {
  const content = near.has(key) && draw();
  if (content) return h(".lazy", { key, "data-lazy": key, "data-drawn": true }, content);
  const height = `${heights.get(key) ?? estimate}px`;
  if (spaces.get(key)?.height !== height)
    spaces.set(key, {
      height,
      part: h(".lazy", { key, "data-lazy": key }, h(".space", { vars: { height } })),
    });
  return spaces.get(key).part;
}

/** A long list, `size` items at a time. `draw` is given the index of the first. */
export function lazyBlocks(key, count, size, itemHeight, draw) {
  return Array.from({ length: Math.ceil(count / size) }, (_, block) => {
    const start = block * size;
    return lazy(`${key} ${start}`, Math.min(size, count - start) * itemHeight, () => draw(start));
  });
}

/** After each drawing, and each scroll. What holds the focus or an end of the selection stays. */
export function findNear() {
  const { anchorNode, focusNode, isCollapsed } = getSelection();
  const kept = [document.activeElement, ...(isCollapsed ? [] : [anchorNode, focusNode])];
  const found = new Set();
  for (const part of document.querySelectorAll("[data-lazy]")) {
    const { top, bottom, height, width } = part.getBoundingClientRect();
    const { lazy: key, drawn } = part.dataset;
    if (!width) continue;
    if (drawn !== undefined) heights.set(key, height);
    // It goes later than it comes, so that a part at the edge does not flicker.
    const margin = innerHeight * (near.has(key) ? 2 : 1);
    const isNear = bottom > -margin && top < innerHeight + margin;
    if (isNear || (near.has(key) && kept.some((node) => part.contains(node)))) found.add(key);
  }
  if (found.size !== near.size || [...found].some((key) => !near.has(key))) redraw();
  near = found;
}

addEventListener("scroll", findNear, { capture: true, passive: true });
addEventListener("resize", redraw);
