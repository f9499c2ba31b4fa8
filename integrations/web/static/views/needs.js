// What waits for a person, and the buttons that would move it on.

import { ask, sendText } from "../dialogs.js";
import { h } from "../dom.js";
import { nameOf } from "../format.js";
import { href } from "../route.js";
import { call } from "../socket.js";
import { act } from "../store.js";
import { actButton, badge, button, command, stateOf } from "./parts.js";
import { raiseBudget } from "./spend.js";
import { drop } from "./task-actions.js";

const isOwn = (why) => why.remedy?.target === why.taskId;

/** A running task can have an open question too, which only its remedy tells. */
export const stateWith = (why) =>
  stateOf(isOwn(why) && why.remedy.action === "answer" ? { waiting: "question" } : why);

export function needRow(why) {
  return h(
    ".need",
    { key: why.taskId },
    badge(stateWith(why)),
    h(
      ".grow",
      null,
      h("a.name", { href: href("task", { id: why.taskId }) }, nameOf(why)),
      h("small.after", null, [why.goalId ?? why.queue, why.title].filter(Boolean).join(" · ")),
      h("p.reason", null, (isOwn(why) && why.remedy.asks) || why.reason),
    ),
    h(
      ".actions",
      null,
      isOwn(why) &&
        why.remedy.action === "retry" && [
          h("a.button", { href: href("task", { id: why.taskId, tab: "log" }) }, "Log"),
          why.goalId && button("Drop", () => drop({ ...why, id: why.taskId })),
        ],
      remedies(why) || (why.fix && command(why.fix)),
    ),
  );
}

/** `why` is an entry of needsYou, or from get_task_standing. */
export function remedies(why) {
  if (!why.remedy || why.replaced) return false;
  const { action, target } = why.remedy;
  const name = isOwn(why) ? nameOf(why) : "its dependency";
  switch (action) {
    case "approve":
      // An approval is given where its own words show.
      if (!isOwn(why)) return h("a.button", { href: href("task", { id: target }) }, "Go to the approval");
      return [
        button("Reject", () => reject(target, name)),
        actButton(
          "Approve",
          "approve_task",
          { taskId: target },
          { done: `Approved ${name}.`, kind: "primary" },
        ),
      ];
    case "answer":
      return button("Answer", () => answer(why.remedy, name), "primary");
    case "retry":
      return button(isOwn(why) ? "Retry" : "Retry its dependency", () => retry(target, name));
    case "budget":
      return button("Raise the budget", () => raiseBudget(target), "primary");
    case "resume":
      return actButton("Resume", "pause_queue", { queue: target, paused: false });
    case "accept-red":
      return button("Accept the base's failures", () => acceptRed(target));
    case "start-workers":
      return actButton("Start workers", "start_workers", { goalId: target }, { done: "Started." });
  }
}

function reject(taskId, name) {
  const question = { title: `Reject ${name}?`, confirm: "Reject", danger: true };
  sendText(question, { label: "Reason (optional)" }, (reason) =>
    act("reject_task", { taskId, reason }, `Rejected ${name}.`),
  );
}

function answer({ target: taskId, asks }, name) {
  const question = { title: `Question from ${name}`, body: asks, confirm: "Send" };
  sendText(question, { label: "Your answer", required: true }, async (answer) => {
    // Somebody else may have answered while the dialog was open, and the task may ask something new.
    const { remedy } = await call("get_task_standing", { taskId });
    if (remedy?.action === "answer" && remedy.asks !== asks) {
      asks = remedy.asks;
      return { ok: false, error: `That question has been answered. It now asks: ${asks}` };
    }
    return act("answer_question", { taskId, answer }, "Answered.");
  });
}

function retry(taskId, name) {
  const question = { title: `Retry ${name}`, confirm: "Retry" };
  sendText(question, { label: "Feedback for the next attempt (optional)" }, (feedback) =>
    act("retry_task", { taskId, feedback }, `Retrying ${name}.`),
  );
}

async function acceptRed(goalId) {
  const body =
    "The goal's tasks then pass if the check fails only as it does on the base. Failed tasks are retried.";
  if (await ask({ title: "Accept the base's failures?", body, confirm: "Accept" }))
    act("retry_task", { taskId: goalId, acceptRed: true }, "Accepted.");
}
