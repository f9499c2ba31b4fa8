// What the browser keeps of a review: unsent comments, the files that were viewed, and the layout.

import { redraw } from "../store.js";

const VIEWED = "viewed ";
const KEPT_MS = 30 * 86400 * 1000;
const parsed = new Map();

function read(key, initial) {
  if (!parsed.has(key)) parsed.set(key, JSON.parse(localStorage.getItem(key)) ?? initial);
  return parsed.get(key);
}

function write(key, value) {
  parsed.set(key, value);
  localStorage.setItem(key, JSON.stringify(value));
  redraw();
}

/** A review is a goal's, or that of a task which is in none. */
export const commentsOf = (review) => read("comments", []).filter((one) => one.review === review);

export function saveComment(comment) {
  const all = read("comments", []);
  const at = all.findIndex((one) => one.anchor === comment.anchor && one.review === comment.review);
  write("comments", at < 0 ? [...all, comment] : all.with(at, comment));
}

export function deleteComments(review, isGoing) {
  const stays = (one) => one.review !== review || !isGoing(one);
  write("comments", read("comments", []).filter(stays));
}

// A mark holds for the content that was viewed, so it lapses when the file changes.
const contentOf = (file) => [file.oldId?.slice(0, 12), file.newId?.slice(0, 12), file.newMode].join();
const marksOf = (scope) => read(VIEWED + scope, { marks: {} }).marks;

/** "viewed", "changed" if another version was, or nothing. */
export function viewedState(scope, file) {
  const mark = marksOf(scope)[file.name];
  return mark && (mark === contentOf(file) ? "viewed" : "changed");
}

export function setViewed(scope, file, isViewed) {
  const marks = { ...marksOf(scope), [file.name]: isViewed ? contentOf(file) : undefined };
  write(VIEWED + scope, { at: Date.now(), marks });
}

export const prefersSplit = () => read("split", false);
export const preferSplit = (isSplit) => write("split", isSplit);

for (const key of Object.keys(localStorage))
  if (key.startsWith(VIEWED) && read(key).at < Date.now() - KEPT_MS) localStorage.removeItem(key);

// Another tab has changed something.
addEventListener("storage", () => redraw(parsed.clear()));
