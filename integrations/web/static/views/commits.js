// A goal's commits in the order in which they land, and then its other tasks.

import { h } from "../dom.js";
import { cost, dollars, nameOf, total } from "../format.js";
import { lazyBlocks } from "../lazy.js";
import { sendBack } from "../review/comments.js";
import { href } from "../route.js";
import { query } from "../store.js";
import { refusalOf } from "./landing.js";
import { badge, button, diffstat, section, stateOf, taskRow } from "./parts.js";
import { drop } from "./task-actions.js";

const A_PAGE = 50;
export const FLAGS = {
  flaky: "Flaky",
  repaired: "Repaired",
  "edited-tests": "Edited tests",
  unverified: "Unverified",
  "accepted-red": "Fails as on the base",
};

export function commits(goal) {
  const others = total(goal.counts) - goal.commits;
  const list = (areCommits, count, height, row) =>
    h(
      ".card.paged",
      null,
      lazyBlocks(`${goal.id} ${areCommits}`, count, A_PAGE, height, (start) => {
        const reply = query("list_goal_tasks", { goalId: goal.id, commits: areCommits, start });
        return reply && h(".list", null, reply.ok ? reply.tasks.map(row) : h("p.hint", null, reply.error));
      }),
    );
  return [
    goal.commits
      ? list(true, goal.commits, 80, (task) => commit(task, refusalOf(goal)))
      : h("p.card.hint", null, "No task has made a commit yet."),
    others > 0 && section("Other tasks", list(false, others, 39, taskRow)),
  ];
}

export function verdict({ reviewer, reviewVerdict, reviewSummary }) {
  const [word, tone] = reviewVerdict === "approved" ? ["Approved", "done"] : ["Rejected", "failed"];
  return reviewVerdict && badge([`${word} by ${reviewer}`, tone], reviewSummary);
}

function commit(task, refusal) {
  const { id, receipt, flags } = task;
  const earlier = task.earlierUsd > 0 && ` + ${dollars(task.earlierUsd)} earlier`;
  const flag = (name) =>
    badge([FLAGS[name], "attention"], name === "edited-tests" && receipt.editedTests.join("\n"));
  return h(
    ".commit",
    { key: id },
    h(
      ".about",
      null,
      h("a.name", { href: href("task", { id, tab: "diff" }) }, task.title),
      task.summary && h("p.reason", null, task.summary),
      h(
        ".flags",
        null,
        h("code", null, `${nameOf(task)} · ${receipt.commit.slice(0, 8)}`),
        task.landed && badge(stateOf(task)),
        refusal?.culprits?.some((one) => one.id === id) && badge(["Stops the landing", "failed"]),
        task.held && badge([`Held: ${task.held}`, "attention"]),
        receipt.verified && badge(["Check passed", "done"], receipt.check),
        verdict(receipt),
        flags.map(flag),
        task.wasSentBack &&
          h("a.link", { href: href("task", { id, tab: "since" }) }, "Changes since your review"),
      ),
    ),
    h(".figures", null, diffstat(receipt), receipt.runs > 0 && h("small", null, cost(receipt), earlier)),
    h(
      ".actions",
      null,
      button("Send back", () => sendBack(task.goalId, task), "small"),
      !task.landed && button("Drop", () => drop(task), "small"),
    ),
  );
}
