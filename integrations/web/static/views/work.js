// The first view: what needs a person, then everything that is moving.

import { h } from "../dom.js";
import { dollars, nameOf, number, plural } from "../format.js";
import { icon } from "../icons.js";
import { href } from "../route.js";
import { query, redraw } from "../store.js";
import { goalName, goalState } from "./goal.js";
import { needRow } from "./needs.js";
import {
  actButton,
  badge,
  command,
  countsBar,
  countsText,
  dot,
  empty,
  loaded,
  page,
  section,
  stateOf,
} from "./parts.js";
import { spend } from "./spend.js";

const FEW = 6;
const expanded = new Set();
// How many goals, and needs of each kind, the server is asked for.
let most = 20;
let latest;

export function workView() {
  // The last reply stays until the longer one has come.
  latest = query("get_status", most > 20 ? { most } : {}) ?? latest;
  return loaded(latest, (status) => {
    const { needsYou, running, goals, queues, workers } = status;
    if (!queues.length) return page("Work", {}, nothingYet());
    const slots = workers.filter((one) => one.alive).reduce((sum, one) => sum + one.slots, 0);
    const queued = queues.reduce((sum, one) => sum + one.counts.queued, 0);
    const below = `${plural(running.length, "task")} running · ${number(queued)} queued · ${plural(slots, "worker")}`;
    return page(
      "Work",
      { below },
      status.failingAlerts && failingAlerts(status.failingAlerts),
      section(
        "Needs you",
        needsYou.length ? few("needs", needsYou, needRow, status.needsLeftOut) : allClear(),
      ),
      h(
        ".columns",
        null,
        h(
          ".wide",
          null,
          goals.length > 0 && section("Goals", few("goals", goals, goal, status.goalsLeftOut)),
          section(
            "Running",
            running.length
              ? few("running", running, runningTask)
              : h("p.card.hint", null, "No task is running."),
          ),
        ),
        h(".narrow", null, section("Spend", spend(goals)), section("Queues", few("queues", queues, queue))),
      ),
    );
  });
}

function nothingYet() {
  return empty(
    "work",
    "No work yet",
    h("p", null, "Write a plan of tasks and run it. Its progress, and anything that needs you, shows here."),
    command("orchestra run plan.toml"),
    h("p", null, "No plan yet? ", h("code", null, "orchestra demo"), " runs one without an agent."),
  );
}

const failingAlerts = ({ error, waiting, lost }) =>
  h(
    "p.notice",
    { "data-tone": "failed" },
    `Alerts are not getting through: notify.command ${error} ${number(waiting)} to try again, ${number(lost)} given up.`,
  );

const allClear = () =>
  h(
    "p.card.all-clear",
    null,
    icon("done"),
    "Nothing needs you. Approvals, questions and failures show here.",
  );

/** `leftOut` more than the items exist, which the server gives when it is asked for more. */
function few(name, items, draw, leftOut = 0) {
  const shown = expanded.has(name) ? items : items.slice(0, FEW);
  const hidden = items.length - shown.length;
  const more = () => {
    if (!hidden) most *= 5;
    redraw(expanded.add(name));
  };
  return h(
    ".card.list",
    null,
    shown.map(draw),
    hidden + leftOut > 0 &&
      h("button.show-more", { onclick: more }, `Show more (${number(hidden + leftOut)})`),
  );
}

function goal(one) {
  return h(
    "a.stack",
    { key: one.id, href: href("goal", { id: one.id }) },
    h(".line", null, h("strong.grow", null, goalName(one)), badge(goalState(one))),
    countsBar(one.counts),
    h(
      ".line",
      null,
      h("small.grow", null, countsText(one.counts)),
      one.bill.runs > 0 && h("small", null, dollars(one.bill.usd)),
    ),
  );
}

function runningTask(task) {
  return h(
    "a.line",
    { key: task.id, href: href("task", { id: task.id }) },
    dot(stateOf(task)),
    h(
      ".grow",
      null,
      h("strong", null, nameOf(task)),
      h("span.after", null, task.title || task.payload),
      task.progress && h("small.block", null, task.progress),
    ),
    h("small", null, [task.stage, task.claimedBy].filter(Boolean).join(" · ")),
  );
}

function queue({ queue: name, counts, paused }) {
  return h(
    ".line",
    { key: name },
    h(
      "a.grow",
      { href: href("tasks", { queue: name }) },
      h("strong", null, name),
      h("small.block", null, countsText(counts)),
    ),
    (paused || counts.queued > 0) &&
      actButton(
        paused ? "Resume" : "Pause",
        "pause_queue",
        { queue: name, paused: !paused },
        { kind: paused ? "small primary" : "small" },
      ),
  );
}
