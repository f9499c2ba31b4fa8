// One task: why it is where it is, its attempts, its log, its changes and its receipt.

import { h } from "../dom.js";
import { ago, dollars, duration, nameOf, number } from "../format.js";
import { href } from "../route.js";
import { query } from "../store.js";
import { diffOf, diffstat } from "./diff.js";
import { showPaneOf } from "./pane-actions.js";
import { badge, button, command, empty, facts, loaded, page, section, stateOf } from "./parts.js";
import { statusStrip } from "./statuses.js";
import { cancel, isAsking, remedies, sendBack } from "./task-actions.js";

const TABS = { summary: "Summary", log: "Log", diff: "Changes" };
// Any other outcome is a failure.
const TONES = {
  done: "done",
  released: "quiet",
  cancelled: "quiet",
  deferred: "quiet",
  waited: "quiet",
  question: "attention",
  "needs-repair": "attention",
  "base-failing": "attention",
};
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

export function taskView({ id, tab = "summary", attempt }) {
  const why = query("explain_task", { taskId: id });
  return loaded(query("get_task", { taskId: id, maxChars: 60000 }), ({ task }) => {
    if (!task)
      return empty(
        "tasks",
        "There is no such task",
        h("p", null, "It may have been purged."),
        h("a.button", { href: href("tasks") }, "Show all tasks"),
      );
    const moves = why?.ok && remedies(why);
    const stage = query("get_status")?.running?.find((one) => one.id === task.id)?.stage;
    const state = stateOf(why?.ok && isAsking(why) ? { waiting: "question" } : { ...task, stage });
    const above = task.goalId
      ? h("a", { href: href("goal", { id: task.goalId }) }, task.goalId)
      : h("a", { href: href("tasks", { queue: task.queue }) }, task.queue);
    const actions = [
      task.state === "claimed" && button("Watch its pane", () => showPaneOf(task.id)),
      ["queued", "claimed"].includes(task.state) && button("Cancel", () => cancel(task)),
      task.state === "done" && task.claimedBy && button("Send back", () => sendBack(task)),
    ];
    const below = [
      badge(state),
      h("span.mono", null, [task.key, task.id.slice(0, 8)].filter(Boolean).join(" · ")),
      h("span", null, `updated ${ago(task.updatedAt)}`),
    ];
    const link = ([name, label]) =>
      h("a", { href: href("task", { id, tab: name }), "aria-current": name === tab ? "page" : null }, label);
    return page(
      task.title || nameOf(task),
      { above, below, actions },
      why?.ok &&
        task.state !== "done" &&
        h(
          ".notice",
          { "data-tone": state[1] },
          h(".grow", null, h("p", null, why.reason), !moves && why.fix && command(why.fix)),
          h(".actions", null, moves),
        ),
      h("nav.subnav", { "aria-label": "About the task" }, Object.entries(TABS).map(link)),
      tab === "log" ? log(task, Number(attempt) || null) : tab === "diff" ? changes(task) : summary(task),
    );
  });
}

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
  const cost =
    found.costUsd == null ? "unknown" : `${found.estimatedRuns ? "about " : ""}${dollars(found.costUsd)}${found.unpricedRuns ? " or more" : ""}`;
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
    ["Repairs", found.repairs],
    ["Changed", found.files > 0 && diffstat(found)],
    ["Edited tests", code(found.editedTests?.join(", "))],
    ["Commit", code(task.commit?.slice(0, 10))],
    ["Branch", code(task.branch)],
    ["Agent", [...new Set([found.agent, found.model])].filter(Boolean).join(", ")],
    ["Cost", found.runs > 0 && cost],
    ["Tokens", found.tokens && number(found.tokens)],
    ["Refused", found.denied?.join(", ")],
    ["Created", ago(task.createdAt)],
  );
}

function log(task, attempt) {
  if (!task.history.length) return h("p.card.hint", null, "It has not run yet, so it has no log.");
  return loaded(query("read_task_log", { taskId: task.id, attempt, maxChars: 100000 }), (reply) => [
    h(
      ".log",
      { tabindex: 0, role: "log", "aria-live": "off" },
      h("pre", null, reply.output.replace(ESCAPES, "") || "No output."),
    ),
    h(
      "p.hint",
      null,
      `Attempt ${reply.attempt}.`,
      reply.more && [
        " This is the end of it. For all of it, run ",
        h("code", null, `orchestra logs ${task.id.slice(0, 8)}`),
      ],
    ),
  ]);
}

function changes(task) {
  return task.history.length
    ? diffOf({ taskId: task.id }, `${task.state} ${task.history.length}`)
    : h("p.card.hint", null, "It has not run yet, so it has changed nothing.");
}
