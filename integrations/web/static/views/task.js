// One task: why it is where it is, its attempts, its log, its changes and its receipt.

import { h } from "../dom.js";
import { ago, cost, dollars, duration, nameOf, number, visible } from "../format.js";
import { changes } from "../review/changes.js";
import { sendButton, written } from "../review/comments.js";
import { href } from "../route.js";
import { query, redraw } from "../store.js";
import { verdict } from "./commits.js";
import { remedies, stateWith } from "./needs.js";
import { showPaneOf } from "./pane-actions.js";
import { badge, button, command, diffstat, empty, facts, loaded, page, section, subnav } from "./parts.js";
import { statusStrip } from "./statuses.js";
import { cancel, drop, writeTo } from "./task-actions.js";

const LOG_CHARACTERS = 100000;
// The log on show, and how much of its end is read.
let logShown = {};
// Any other outcome is a failure.
const TONES = {
  done: "done",
  released: "quiet",
  cancelled: "quiet",
  deferred: "quiet",
  waited: "quiet",
  "no-reviewer": "quiet",
  question: "attention",
  "needs-repair": "attention",
  "base-failing": "attention",
};
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

export function taskView({ id, tab = "summary", attempt }) {
  const why = query("get_task_standing", { taskId: id });
  const found = query("get_task", { taskId: id, maxChars: 60000 });
  return loaded(why && found, ({ task }) => {
    if (!task || !why.ok)
      return empty(
        "tasks",
        "There is no such task",
        h("p", null, "It may have been purged."),
        h("a.button", { href: href("tasks") }, "Show all tasks"),
      );
    task = { ...task, landed: why.landed, isCommand: why.isCommand };
    const state = stateWith(why);
    const above = task.goalId
      ? h("a", { href: href("goal", { id: task.goalId }) }, task.goalId)
      : h("a", { href: href("tasks", { queue: task.queue }) }, task.queue);
    const isLive = ["queued", "claimed"].includes(task.state);
    const takesComments = !isLive && !why.replaced && (task.history.length > 0 || task.waiting === "dropped");
    const review = task.goalId ?? task.id;
    const showsDiff = tab === "diff" || tab === "since";
    const actions = [
      task.state === "claimed" && button("Watch its pane", () => showPaneOf(task.id)),
      isLive && task.spec?.prompt && button("Message", () => writeTo(`task:${task.id}`, nameOf(task))),
      isLive && button("Cancel", () => cancel(task)),
      task.goalId &&
        !why.replaced &&
        !why.landed &&
        task.waiting !== "dropped" &&
        button("Drop", () => drop(task)),
      takesComments && !(showsDiff && written(review).length) && sendButton(review, task),
    ];
    const below = [
      badge(state),
      h("span.mono", null, [task.key, task.id.slice(0, 8)].filter(Boolean).join(" · ")),
      h("span", null, `updated ${ago(task.updatedAt)}`),
      why.reviewedId && h("a.link", { href: href("task", { id: why.reviewedId }) }, "Earlier version"),
    ];
    const tabs = { summary: ["Summary"], log: ["Log"], diff: ["Changes"] };
    if (why.reviewedId) tabs.since = ["Since your review"];
    const diff = () => changesOf(task, { review, takesComments }, tab === "since" && Boolean(why.reviewedId));
    return page(
      task.title || nameOf(task),
      { above, below, actions, isWide: true },
      why.replaced ? replaced(why) : task.state !== "done" && standing(why, state),
      subnav("About the task", tabs, tab, (name) => href("task", { id, tab: name })),
      tab === "since" &&
        task.spec?.feedback &&
        section("Your review", h("pre.card.text", { tabindex: 0 }, task.spec.feedback)),
      tab === "log" ? log(task, Number(attempt) || null) : showsDiff ? diff() : summary(task),
    );
  });
}

function standing(why, [, tone]) {
  const moves = remedies(why);
  const reason =
    why.waiting === "dropped" ? "It was dropped, and does not land. Send back runs it again." : why.reason;
  return h(
    ".notice",
    { "data-tone": tone },
    h(".grow", null, h("p", null, reason), !moves && why.fix && command(why.fix)),
    h(".actions", null, moves),
  );
}

const replaced = ({ successorId }) =>
  h(
    ".notice",
    { "data-tone": "attention" },
    h("p.grow", null, "This task was replaced, so this version of it does not land."),
    successorId &&
      h("a.button.primary", { href: href("task", { id: successorId }) }, "Go to the current version"),
  );

function summary(task) {
  const { spec = {}, history } = task;
  const text = (title, value) => value && section(title, h("pre.card.text", null, value));
  const reported = query("list_statuses", { taskId: task.id })?.tasks?.[task.id];
  return h(
    ".columns",
    null,
    h(
      ".wide",
      null,
      text("Prompt", spec.prompt),
      text("Feedback", spec.feedback),
      text("Command", spec.run),
      text("Payload", task.payload !== spec.prompt && task.payload),
      text("Result", task.result),
      reported && section("It reports", h(".card", null, statusStrip(reported))),
      section(
        "Attempts",
        history.length
          ? h(
              ".card.list",
              null,
              history.toReversed().map((one) => attemptRow(task, one)),
            )
          : h("p.card.hint", null, "It has not run yet."),
      ),
    ),
    h(".narrow", null, section("Receipt", h(".card", null, receipt(task)))),
  );
}

function attemptRow(task, attempt) {
  const { number: count, outcome, exitCode, costUsd, error, savedRef, keptTree } = attempt;
  const tone = TONES[outcome] ?? "failed";
  const notes = [
    attempt.worker,
    duration((attempt.endedAt ?? Date.now()) - attempt.startedAt),
    exitCode && `exit ${exitCode}`,
    costUsd && dollars(costUsd),
  ];
  return h(
    ".stack",
    { key: count },
    h(
      ".line",
      null,
      h("strong", null, `Attempt ${count}`),
      badge(
        outcome
          ? [outcome[0].toUpperCase() + outcome.slice(1).replaceAll("-", " "), tone]
          : ["Running", "running"],
      ),
      h("small.grow", null, notes.filter(Boolean).join(" · ")),
      h("a.link", { href: href("task", { id: task.id, tab: "log", attempt: count }) }, "Log"),
    ),
    error && h("pre.text", null, error),
    savedRef && h("small", null, "Its work is saved under ", h("code", null, savedRef)),
    keptTree && h("small", null, "Its files are kept in ", h("code", null, keptTree)),
  );
}

function checkState({ flaky, acceptedRed }) {
  if (acceptedRed) return ["Fails as on the base", "attention"];
  return flaky ? ["Passed, but flaky", "attention"] : ["Passed", "done"];
}

function receipt(task) {
  const found = task.receipt ?? {};
  const code = (value) => value && h("code", null, value);
  return facts(
    ["Queue", task.queue],
    ["Attempts", `${task.attempts} of ${task.maxAttempts}`],
    [
      "Check",
      found.check
        ? [badge(checkState(found)), " ", code(found.check)]
        : task.state === "done"
          ? task.claimedBy && badge(["Unverified", "attention"])
          : code(task.spec?.check),
    ],
    ["Review", found.reviewVerdict && [verdict(found), " ", found.reviewSummary]],
    ["Repairs", found.repairs],
    ["Changed", found.files > 0 && diffstat(found)],
    ["Edited tests", code(visible(found.editedTests?.join(", ") ?? ""))],
    ["Commit", code(task.commit?.slice(0, 10))],
    ["Branch", code(task.branch)],
    ["Agent", [...new Set([found.agent, found.model])].filter(Boolean).join(", ")],
    ["Worked by", found.workedBy?.map((run) => h("p", null, run))],
    ["Cost", found.runs > 0 && cost(found)],
    ["Tokens", found.tokens && number(found.tokens)],
    ["Refused", found.denied?.join(", ")],
    ["Created", ago(task.createdAt)],
  );
}

function log(task, attempt) {
  if (!task.history.length) return h("p.card.hint", null, "It has not run yet, so it has no log.");
  const name = `${task.id} ${attempt}`;
  if (logShown.name !== name) logShown = { name, maxChars: LOG_CHARACTERS };
  // The last reply stays until the longer one has come.
  logShown.reply =
    query("read_task_log", { taskId: task.id, attempt, maxChars: logShown.maxChars }) ?? logShown.reply;
  return loaded(logShown.reply, (reply) => [
    h(
      ".log",
      { tabindex: 0, role: "log", "aria-live": "off" },
      h("pre", null, reply.output.replace(ESCAPES, "") || "No output."),
    ),
    h(
      "p.hint.line",
      null,
      `Attempt ${reply.attempt}.${reply.more ? " This is the end of its output." : ""}`,
      reply.more && button("Show earlier output", () => redraw((logShown.maxChars *= 4)), "small"),
    ),
  ]);
}

function changesOf(task, options, sinceReview) {
  const isOver = !["queued", "claimed"].includes(task.state);
  const none = sinceReview ? "Nothing has changed since your review." : "No files were changed.";
  return changes({
    ...options,
    task,
    target: { taskId: task.id, sinceReview },
    version: `${task.state} ${task.history.length} ${task.commit}`,
    // A task's successor has its key, and so inherits its marks.
    scope: `${options.review} ${nameOf(task)} ${sinceReview}`,
    none: isOver ? none : "Its changes show here once it has finished.",
  });
}
