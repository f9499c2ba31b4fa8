// Numbers and times as a person reads them.

export const number = (value) => value.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const dollars = (value) => value.toLocaleString("en", { style: "currency", currency: "USD" });
export const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);
export const nameOf = (task) => task.key ?? (task.id ?? task.taskId).slice(0, 8);

export function duration(ms) {
  const seconds = Math.max(Math.round(ms / 1000), 0);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 86400 ? `${Math.floor(seconds / 3600)} h` : plural(Math.floor(seconds / 86400), "day");
}

export function ago(at) {
  return Date.now() - at < 60000 ? "just now" : `${duration(Date.now() - at)} ago`;
}

/** Agents choose colours freely, and only a real one may reach a style. A `var()` passes for any property. */
export const colour = (value) =>
  value && CSS.supports("color", value) && !CSS.supports("width", value) ? value : null;

export const bytes = (count) => plural(count, "byte");

/** What a task's agents cost, from its receipt. */
export function cost({ costUsd, estimatedRuns, unpricedRuns }) {
  if (costUsd == null) return "unknown cost";
  return `${estimatedRuns ? "about " : ""}${dollars(costUsd)}${unpricedRuns ? " or more" : ""}`;
}

// Not the tab, nor the joiners and the selector that emoji and some scripts are written with.
const UNSEEN = /(?![\t\u200c\u200d\ufe0f])[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const NAMES = { "\r": "CR", "\n": "LF", "\x1b": "ESC" };

/** Code must read as it runs, so characters that do not show, or that reorder others, are spelled out. */
export const visible = (text) =>
  text.replace(UNSEEN, (character) => {
    const code = character.codePointAt(0);
    return `‹${NAMES[character] ?? `U+${code.toString(16).toUpperCase().padStart(4, 0)}`}›`;
  });
