// One goal: its graph, its bill, its changes, and landing it.

import { ask, toast } from "../dialogs.js";
import { h } from "../dom.js";
import { ago, nameOf, number, plural, total } from "../format.js";
import { href } from "../route.js";
import { call } from "../socket.js";
import { query, redraw } from "../store.js";
import { diffOf } from "./diff.js";
import { graph } from "./graph.js";
import { actButton, badge, countsBar, countsText, loaded, page, section } from "./parts.js";
import { budgetRow } from "./spend.js";

const landing = new Set();

export const goalName = (goal) => (goal.number > 1 ? `${goal.name} #${goal.number}` : goal.name);

const unfinished = ({ counts, dropped }) => total(counts) - counts.done - dropped;

export function goalState({ counts, paused, dropped }) {
  if (paused) return ["Paused", "quiet"];
  if (counts.claimed) return ["Running", "running"];
  if (counts.failed + counts.dead) return ["Failed", "failed"];
  if (counts.queued) return ["Waiting", "quiet"];
  return counts.cancelled > dropped ? ["Cancelled", "quiet"] : ["Done", "done"];
}

export function goalView({ id }) {
  return loaded(query("get_goal_graph", { goalId: id }), (goal) => {
    const { counts, paused, tasks } = goal;
    const below = [
      badge(goalState(goal)),
      goal.baseBranch && h("span", null, `from ${goal.baseBranch}`),
      goal.createdAt && h("span", null, `submitted ${ago(goal.createdAt)}`),
    ];
    const actions = [
      h("a.button", { href: href("tasks", { goalId: goal.id }) }, "List tasks"),
      (paused || counts.queued > 0) &&
        actButton(paused ? "Resume" : "Pause", "pause_queue", { queue: goal.id, paused: !paused }),
      counts.done > 0 &&
        goal.repository &&
        h(
          "button.button",
          {
            key: "land",
            class: !unfinished(goal) && "primary",
            // A button that is `disabled` loses the focus.
            "aria-disabled": landing.has(goal.id),
            onclick: () => (landing.has(goal.id) ? null : land(goal)),
          },
          landing.has(goal.id) ? "Landing…" : "Land",
        ),
    ];
    return page(
      goalName(goal),
      { above: h("a", { href: href("work") }, "Goals"), below, actions },
      h(
        ".halves",
        null,
        h(
          ".card.list",
          null,
          h(
            ".stack",
            null,
            h(
              ".line",
              null,
              h("strong.grow", null, "Progress"),
              h("span.amount", null, number(counts.done), h("small", null, ` of ${number(total(counts))}`)),
            ),
            countsBar(counts),
            h("small", null, countsText(counts)),
          ),
        ),
        h(".card.list", null, budgetRow(goal.bill, "Spend")),
      ),
      section(
        "Graph",
        tasks.length > 0 && graph(tasks),
        tasks.length < total(counts) &&
          h(
            "p.hint",
            null,
            `These are ${tasks.length} of its ${number(total(counts))} tasks: first those that need you, run or are ready.`,
          ),
      ),
      counts.done > 0 &&
        goal.repository &&
        tasks.length === total(counts) &&
        section("Changes", diffOf({ goalId: goal.id }, counts.done)),
    );
  });
}

async function land(goal) {
  const left = unfinished(goal);
  const given = await ask({
    title: `Land ${goalName(goal)}`,
    body: `This lands ${plural(goal.counts.done, "done task")}, runs their checks on the result, and only then moves the branch.${left ? ` ${number(left)} more ${left === 1 ? "is" : "are"} not done.` : ""}`,
    fields: [{ name: "into", label: "Branch", value: goal.baseBranch, required: true }],
    confirm: "Land",
  });
  if (!given) return;
  redraw(landing.add(goal.id));
  const reply = await call("land_as_shown", { goalId: goal.id, doneStamp: goal.doneStamp, ...given });
  redraw(landing.delete(goal.id));
  if (reply.state === "up-to-date" && !reply.notLanded.length)
    toast(`${reply.branch} has all of it already.`);
  else ask({ title: headline(reply), body: report(reply), confirm: "Close", cancel: null });
}

function headline({ state, branch, lost }) {
  if (state === "landed") return `Landed on ${branch}`;
  return lost ? "It may have landed" : "Nothing landed";
}

function outcome({ state, error, branch, tasks, verified, acceptedRed, commit }) {
  if (state === "repairing") return "Tasks are being repaired. Land again when they are done.";
  if (state === "up-to-date") return `${branch} has all that can land now.`;
  if (state !== "landed") return error;
  const passed = verified ? "The checks passed." : "No check was run.";
  const checks = acceptedRed ? `These fail as they do on the base: ${acceptedRed.join(", ")}.` : passed;
  return `${plural(tasks.length, "task")} landed${commit ? `, as ${commit.slice(0, 8)}` : ""}. ${checks}`;
}

function report(reply) {
  const { ok, output, culprits = [], notLanded = [], warnings = [] } = reply;
  const culprit = (task) => `Caused by ${nameOf(task)}${task.paths.length ? `, in ${task.paths.join(", ")}` : ""}.`;
  return [
    h("p", null, outcome(reply)),
    culprits.map((task) => h("p", null, culprit(task))),
    notLanded.map((task) => h("p", null, `Left out ${nameOf(task)}: ${task.reason}`)),
    warnings.map((warning) => h("p", null, warning)),
    !ok && output && h("pre.text", null, output),
  ];
}
