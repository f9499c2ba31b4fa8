// Views ask for a tool's reply with `query` while they draw. What the last drawing asked for is kept
// fresh, and the rest is forgotten.

import { toast } from "./dialogs.js";
import { call, on } from "./socket.js";

let queries = new Map();
let earlier = new Map();
let draw;
let isScheduled = false;

/** The latest reply, or undefined at first. With a `version`, it is asked again only when that changes. */
export function query(tool, args = {}, version = undefined) {
  const key = JSON.stringify([tool, args]);
  const entry = queries.get(key) ?? earlier.get(key) ?? { tool, args, version, isStale: true };
  if (entry.version !== version) Object.assign(entry, { version, isStale: true });
  queries.set(key, entry);
  refresh(entry);
  return entry.reply;
}

/** Call a tool that changes something, and tell the person if it fails. */
export async function act(tool, args, done = null) {
  const reply = await call(tool, args);
  const said = reply.ok ? (reply.warning ?? done) : reply.error;
  if (said) toast(said, !reply.ok || Boolean(reply.warning));
  refreshAll();
  return reply;
}

export function redraw() {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    drawNow();
  });
}

/** For what must be there before the next key is pressed. */
export function drawNow() {
  [earlier, queries] = [queries, new Map()];
  draw();
}

export function start(drawPage) {
  draw = drawPage;
  on("changed", refreshAll);
  on("state", redraw);
  document.addEventListener("visibilitychange", refreshAll);
  redraw();
}

export function refreshAll() {
  for (const entry of queries.values()) {
    entry.isStale ||= entry.version === undefined || !entry.reply;
    refresh(entry);
  }
}

async function refresh(entry) {
  if (!entry.isStale || entry.isBusy || document.hidden) return;
  Object.assign(entry, { isStale: false, isBusy: true });
  const began = performance.now();
  const reply = await call(entry.tool, entry.args);
  const json = JSON.stringify(reply);
  if (!reply.lost && json !== entry.json) {
    Object.assign(entry, { reply, json });
    redraw();
  }
  // On a busy server, a query takes at most a quarter of the time.
  const rest = Math.min(3 * (performance.now() - began), 3000);
  setTimeout(() => {
    entry.isBusy = false;
    if ([...queries.values()].includes(entry)) refresh(entry);
  }, rest);
}
