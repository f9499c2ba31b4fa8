// What a person can do about a task.

import { ask } from "../dialogs.js";
import { nameOf } from "../format.js";
import { go } from "../route.js";
import { act } from "../store.js";
import { button } from "./parts.js";
import { raiseBudget } from "./spend.js";

/** A running task can have an open question too, which only its explanation tells. */
export const isAsking = (why) =>
  Boolean(why.fix?.startsWith("orchestra answer")) && [undefined, "question"].includes(why.waiting);

export const asked = (why) => why.reason.replace(/^It (asks|failed|waits for approval): /, "");

/** The buttons that would move a task on. `why` is from explain_task, or an entry of needsYou. */
export function remedies(why) {
  const { taskId } = why;
  const name = nameOf(why);
  if (why.waiting === "approval") {
    return [
      button("Reject", () => reject(taskId, name)),
      button("Approve", () => act("approve_task", { taskId }, `Approved ${name}.`), "primary"),
    ];
  }
  if (isAsking(why)) return button("Answer", () => answer(why), "primary");
  if (why.waiting === "budget") return button("Raise the budget", () => raiseBudget(taskId), "primary");
  return ["failed", "dead", "cancelled"].includes(why.state) && button("Retry", () => retry(taskId, name));
}

export async function cancel(task) {
  const body = "Its processes end and its work is saved. You can retry it later.";
  if (
    await ask({
      title: `Cancel ${nameOf(task)}?`,
      body,
      confirm: "Cancel the task",
      cancel: "Keep it",
      danger: true,
    })
  ) {
    act("cancel_task", { taskId: task.id }, `Cancelled ${nameOf(task)}.`);
  }
}

export async function sendBack(task) {
  const given = await ask({
    title: `Send ${nameOf(task)} back`,
    body: "It runs again with your feedback, and so does everything that depends on it.",
    fields: [{ name: "feedback", label: "What should change", long: true, required: true }],
    confirm: "Send back",
  });
  const reply = given && (await act("redo_task", { taskId: task.id, ...given }));
  if (reply?.ok) go("task", { id: reply.task.id });
}

async function reject(taskId, name) {
  const fields = [{ name: "reason", label: "Reason (optional)", long: true }];
  const given = await ask({ title: `Reject ${name}?`, fields, confirm: "Reject", danger: true });
  if (given) act("reject_task", { taskId, reason: given.reason || null }, `Rejected ${name}.`);
}

async function answer(why) {
  const fields = [{ name: "answer", label: "Your answer", long: true, required: true }];
  const given = await ask({
    title: `Question from ${nameOf(why)}`,
    body: asked(why),
    fields,
    confirm: "Send",
  });
  if (given) act("answer_question", { taskId: why.taskId, ...given }, "Answered.");
}

async function retry(taskId, name) {
  const fields = [{ name: "feedback", label: "Feedback for the next attempt (optional)", long: true }];
  const given = await ask({ title: `Retry ${name}`, fields, confirm: "Retry" });
  if (given) act("retry_task", { taskId, feedback: given.feedback || null }, `Retrying ${name}.`);
}
