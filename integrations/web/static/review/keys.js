// The keys of a review: from file to file, and from line to line.

import { isShortcut } from "../shortcuts.js";
import { fileOnScreen, showFile } from "./changes.js";

const STOPS = ".opener, .gutter, .fold > button";
const ROW = ".row, .fold, .file-head";

export function onReviewKey(event) {
  if (!isShortcut(event)) return;
  const { key, target } = event;
  const isInFile = target.matches(STOPS);
  if (key === "j" || key === "k") step(target, key === "j" ? 1 : -1);
  else if (key === "v") currentFile(target)?.querySelector(".viewed")?.click();
  else if (key === "c" && target.matches(".gutter")) target.click();
  else if (isInFile && (key === "ArrowDown" || key === "ArrowUp")) stepLine(target, key === "ArrowDown");
  else if (isInFile && (key === "ArrowLeft" || key === "ArrowRight"))
    target.parentNode.querySelector(`.gutter[data-side=${key === "ArrowLeft" ? "old" : "new"}]`)?.focus();
  else return;
  event.preventDefault();
}

const currentFile = (target) => fileOnScreen(target.closest(".files > .lazy"));

function step(target, by) {
  const commits = [...document.querySelectorAll(".commit .name")];
  if (commits.length) {
    const at = commits.findIndex((link) => link.closest(".commit").contains(target));
    return commits[at < 0 ? 0 : at + by]?.focus();
  }
  const current = currentFile(target) ?? document.querySelector(".files > .lazy");
  const next = current?.contains(target) ? (by > 0 ? current.nextSibling : current.previousSibling) : current;
  if (next) showFile(next.dataset.lazy);
}

function stepLine(target, isDown) {
  const stops = [...document.querySelectorAll(STOPS)];
  if (!isDown) stops.reverse();
  const next = stops.slice(stops.indexOf(target)).find((one) => one.closest(ROW) !== target.closest(ROW));
  const sameSide = next?.closest(ROW).querySelector(`.gutter[data-side=${target.dataset.side ?? "new"}]`);
  (sameSide ?? next)?.focus({ preventScroll: true });
  document.activeElement.scrollIntoView({ block: "nearest" });
}
