// One goal: its outcome, and then its commits, its changes or its graph.

import { h } from "../dom.js";
import { ago, number, plural } from "../format.js";
import { changes } from "../review/changes.js";
import { sendButton } from "../review/comments.js";
import { href } from "../route.js";
import { query } from "../store.js";
import { commits, FLAGS } from "./commits.js";
import { graph } from "./graph.js";
import { landButton, landingNotice, refusalOf } from "./landing.js";
import { needRow } from "./needs.js";
import { actButton, badge, countsText, diffstat, loaded, page, subnav } from "./parts.js";
import { budgetRow } from "./spend.js";

const STATES = {
  paused: ["Paused", "quiet"],
  running: ["Running", "running"],
  "over-budget": ["Over budget", "attention"],
  "needs-you": ["Needs you", "attention"],
  failed: ["Failed", "failed"],
  waiting: ["Waiting", "quiet"],
  ready: ["Ready to land", "ready"],
  cancelled: ["Cancelled", "quiet"],
  landed: ["Landed", "done"],
  done: ["Done", "done"],
};

export const goalName = (goal) => (goal.number > 1 ? `${goal.name} #${goal.number}` : goal.name);
export const goalState = (goal) => STATES[goal.state];

export function goalView({ id, tab }) {
  return loaded(query("get_goal_outcome", { goalId: id }), (goal) => {
    const { counts, paused } = goal;
    const below = [
      badge(goal.state === "ready" && refusalOf(goal) ? ["Landing refused", "failed"] : goalState(goal)),
      goal.baseBranch && h("span", null, `from ${goal.baseBranch}`),
      goal.createdAt && h("span", null, `submitted ${ago(goal.createdAt)}`),
    ];
    const actions = [
      h("a.button", { href: href("tasks", { goalId: goal.id }) }, "List tasks"),
      (paused || counts.queued > 0) &&
        actButton(paused ? "Resume" : "Pause", "pause_queue", { queue: goal.id, paused: !paused }),
      tab !== "diff" && sendButton(goal.id),
      goal.commits > 0 && landButton(goal, goalName(goal)),
    ];
    const tabs = { "": ["Commits", goal.commits], diff: ["Files changed"], graph: ["Graph"] };
    return page(
      goalName(goal),
      { above: h("a", { href: href("work") }, "Goals"), below, actions, isWide: true },
      h(
        ".outcome",
        { class: tab && "aside" },
        ready(goal),
        needs(goal),
        h(".card.list", null, budgetRow(goal.bill, "Cost")),
      ),
      landingNotice(goal),
      !tab &&
        goal.needsYou.length > 0 &&
        h(
          "section.card.list",
          { "aria-label": "Needs you" },
          goal.needsYou.map(needRow),
          goal.needsLeftOut > 0 &&
            h("p.hint", null, `${number(goal.needsLeftOut)} more are among the other tasks, under Commits.`),
        ),
      subnav("About the goal", tabs, tab ?? "", (name) => href("goal", { id, tab: name })),
      tab === "diff" ? files(goal) : tab === "graph" ? graphOf(goal) : commits(goal),
    );
  });
}

const card = (title, amount, ...content) =>
  h(
    "section.card.stack",
    { "aria-label": `${title}, in short` },
    h(".line", null, h("strong.grow", null, title), h("span.amount", null, amount)),
    content,
  );

function ready({ ready: { commits: count, flags, ...stat }, landed, held }) {
  const notes = [landed && `${number(landed)} landed`, held && `${number(held)} held for an approval`];
  return card(
    "Ready to land",
    plural(count, "commit"),
    h(
      ".flags",
      null,
      count > 0 && diffstat(stat),
      Object.entries(flags).map(([flag, times]) => badge([`${FLAGS[flag]}: ${number(times)}`, "attention"])),
    ),
    notes.some(Boolean) && h("small", null, notes.filter(Boolean).join(" · ")),
  );
}

function needs(goal) {
  const { needsYou, needsLeftOut, counts, dropped } = goal;
  const count = needsYou.length + needsLeftOut;
  const text = countsText({ ...counts, cancelled: counts.cancelled - dropped });
  return card(
    "Needs you",
    [refusalOf(goal) && "The landing", count && plural(count, "task")].filter(Boolean).join(", ") ||
      "Nothing",
    h("small", null, [text, dropped && `${number(dropped)} dropped`].filter(Boolean).join(" · ")),
  );
}

const files = ({ id, doneStamp, branchVersion }) =>
  changes({
    target: { goalId: id },
    version: `${doneStamp} ${branchVersion}`,
    scope: id,
    review: id,
    takesComments: true,
    none: "No task has changed a file yet.",
  });

const graphOf = ({ id }) =>
  loaded(query("get_goal_graph", { goalId: id }), ({ tasks }) => tasks.length > 0 && graph(tasks));
