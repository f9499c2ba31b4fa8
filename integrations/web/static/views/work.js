// The first view: what needs a person, then everything that is moving.

import { h } from "../dom.js";
import { dollars, nameOf, number, plural } from "../format.js";
import { icon } from "../icons.js";
import { href } from "../route.js";
import { query, redraw } from "../store.js";
import { goalName, goalState } from "./goal.js";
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
import { asked, isAsking, remedies } from "./task-actions.js";

const FEW = 6;
const expanded = new Set();

export function workView() {
  return loaded(query("get_status"), (status) => {
    const { needsYou, running, goals, queues, workers } = status;
    if (!queues.length) return page("Work", {}, nothingYet());
    const slots = workers.filter((one) => one.alive).reduce((sum, one) => sum + one.slots, 0);
    const queued = queues.reduce((sum, one) => sum + one.counts.queued, 0);
    const below = `${plural(running.length, "task")} running · ${number(queued)} queued · ${plural(slots, "worker")}`;
    return page(
      "Work",
      { below },
      status.failingAlerts && failingAlerts(status.failingAlerts),
      section("Needs you", needsYou.length ? few("needs", needsYou, need) : allClear()),
      h(
        ".columns",
        null,
        h(
          ".wide",
          null,
          goals.length > 0 && section("Goals", few("goals", goals, goal)),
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

function few(name, items, draw) {
  const shown = expanded.has(name) ? items : items.slice(0, FEW);
  const expand = () => redraw(expanded.add(name));
  return h(
    ".card.list",
    null,
    shown.map(draw),
    shown.length < items.length &&
      h("button.show-more", { onclick: expand }, `Show ${items.length - FEW} more`),
  );
}

function need(why) {
  const state = stateOf(isAsking(why) ? { waiting: "question" } : why);
  // Two goals can have a task with the same key.
  const task = query("get_task", { taskId: why.taskId }, "fixed")?.task;
  return h(
    ".need",
    { key: why.taskId },
    badge(state),
    h(
      ".grow",
      null,
      h("a.name", { href: href("task", { id: why.taskId }) }, nameOf(why)),
      task && h("small.after", null, [task.goalId ?? task.queue, task.title].filter(Boolean).join(" · ")),
      h("p.reason", null, asked(why)),
    ),
    h(".actions", null, remedies(why) || (why.fix && command(why.fix))),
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
