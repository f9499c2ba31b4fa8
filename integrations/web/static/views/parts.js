// The small pieces that several views share.

import { h } from "../dom.js";
import { ago, nameOf, number, plural, total } from "../format.js";
import { icon } from "../icons.js";
import { href } from "../route.js";
import { act, query } from "../store.js";

const STATES = {
  queued: ["Ready", "ready"],
  claimed: ["Running", "running"],
  done: ["Done", "done"],
  failed: ["Failed", "failed"],
  dead: ["Dead", "failed"],
  cancelled: ["Cancelled", "quiet"],
};
const WAITS = {
  approval: ["Approval", "attention"],
  question: ["Question", "attention"],
  budget: ["Over budget", "attention"],
  "dependency-failed": ["Blocked", "quiet"],
  dependencies: ["Waiting", "quiet"],
  delay: ["Delayed", "quiet"],
  paused: ["Paused", "quiet"],
  cooldown: ["Cooling down", "quiet"],
  "base-failing": ["Base failing", "attention"],
  repair: ["Waiting for a repair", "quiet"],
  dropped: ["Dropped", "quiet"],
};
const STAGES = {
  "queued to merge": ["Queued to merge", "running"],
  checking: ["Checking", "running"],
  repairing: ["Repairing", "running"],
};
const ACTIVITIES = {
  busy: ["Working", "running"],
  "awaiting-input": ["Waiting for input", "attention"],
  done: ["Done", "done"],
  error: ["Error", "failed"],
  exited: ["Exited", "quiet"],
};
export const COUNTED = {
  done: "done",
  claimed: "running",
  queued: "queued",
  failed: "failed",
  dead: "dead",
  cancelled: "cancelled",
};

/** Each gives a word and a tone. */
export function stateOf(task) {
  if (task.replaced) return ["Replaced", "quiet"];
  return task.landed ? ["Landed", "done"] : (WAITS[task.waiting] ?? STAGES[task.stage] ?? STATES[task.state]);
}
export function activityOf(pane) {
  if (pane.exitCode) return [`Exited ${pane.exitCode}`, "failed"];
  // An agent that thinks prints nothing, and its worker is not idle for that.
  if (pane.activity === "idle" && taskIn(pane.paneId)) return ["Running", "running"];
  return ACTIVITIES[pane.activity] ?? ["Idle", "quiet"];
}

/** The task that a worker's pane is running. */
export const taskIn = (paneId) => query("get_status")?.running?.find((task) => task.paneId === paneId);

export const badge = ([word, tone], title) => h("span.badge", { "data-tone": tone, title }, word);
export const dot = ([word, tone]) =>
  h("span.dot", { "data-tone": tone, role: "img", "aria-label": word, title: word });
export const button = (label, onclick, kind) => h("button.button", { onclick, class: kind }, label);
/** One that calls its tool without a dialog. See clicks.js. */
export const actButton = (label, tool, args, { done, kind } = {}) =>
  h(
    "button.button",
    { "data-acts": JSON.stringify([tool, args]), onclick: () => act(tool, args, done), class: kind },
    label,
  );
export const command = (line) => h("code.command", null, line);

export function countsText(counts) {
  return Object.entries(COUNTED)
    .filter(([state]) => counts[state])
    .map(([state, word]) => `${number(counts[state])} ${word}`)
    .join(" · ");
}

export function countsBar(counts) {
  const part = (state) =>
    counts[state] > 0 &&
    h("span", {
      key: state,
      "data-tone": state === "queued" ? "track" : STATES[state][1],
      vars: { share: (counts[state] / total(counts)) * 1000 },
    });
  return h(
    ".bar",
    { "aria-hidden": true },
    ["done", "claimed", "failed", "dead", "cancelled", "queued"].map(part),
  );
}

export function meter(fraction, tone, label) {
  const percent = Math.round(Math.min(fraction, 1) * 100);
  const props = { role: "progressbar", "aria-label": label, "aria-valuenow": percent };
  return h(".meter", { ...props, "data-tone": tone, vars: { filled: `${percent}%` } });
}

export function empty(iconName, title, ...advice) {
  return h(".empty", null, icon(iconName), h("h3", null, title), advice);
}

export function section(title, ...content) {
  return h("section.section", { key: title, "aria-label": title }, h("h2", null, title), content);
}

export function page(title, { above, below, actions, isWide }, ...content) {
  return h(
    ".page",
    { class: isWide && "roomy" },
    h(
      "header.page-head",
      null,
      h(
        ".page-title",
        null,
        above && h(".crumbs", null, above),
        h("h1", null, title),
        below && h(".subline", null, below),
      ),
      h(".actions", null, actions),
    ),
    content,
  );
}

/** `tabs` has a label, and perhaps a count, by name. */
export function subnav(label, tabs, current, addressOf) {
  const link = ([name, [text, count]]) =>
    h(
      "a",
      { key: name, href: addressOf(name), "aria-current": name === current ? "page" : null },
      text,
      count > 0 && badge([number(count), "quiet"]),
    );
  return h("nav.subnav", { "aria-label": label }, Object.entries(tabs).map(link));
}

export function diffstat({ files, insertions, deletions }) {
  return h(
    "span.diffstat",
    null,
    files !== undefined && h("span", null, plural(files, "file")),
    h("ins", null, `+${number(insertions)}`),
    h("del", null, `−${number(deletions)}`),
  );
}

export function taskRow(task) {
  return h(
    "a.task-row",
    { key: task.id, href: href("task", { id: task.id }) },
    badge(stateOf(task)),
    h(
      "span.grow",
      null,
      h("strong", { class: !task.key && "mono" }, nameOf(task)),
      h("span.after", null, task.title),
    ),
    h("small.queue", null, task.queue),
    h("small.when", null, ago(task.updatedAt)),
  );
}

/** Draws a reply, or says why there is none. */
export function loaded(reply, draw) {
  if (!reply) return h("p.loading", null, "Loading…");
  return reply.ok ? draw(reply) : h("p.notice", { "data-tone": "quiet" }, reply.error);
}

/** Rows are `[name, value]`, and those without a value are left out. */
export function facts(...rows) {
  return h(
    "dl.facts",
    null,
    rows.filter(([, value]) => value).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}
