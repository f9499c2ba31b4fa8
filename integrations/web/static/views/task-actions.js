// What a person can do about a task.

import { ask } from "../dialogs.js";
import { nameOf } from "../format.js";
import { go } from "../route.js";
import { call } from "../socket.js";
import { act } from "../store.js";
import { actButton, button } from "./parts.js";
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
      actButton("Approve", "approve_task", { taskId }, { done: `Approved ${name}.`, kind: "primary" }),
    ];
  }
  if (isAsking(why)) return button("Answer", () => answer(why), "primary");
  if (why.waiting === "budget") return button("Raise the budget", () => raiseBudget(taskId), "primary");
  if (why.waiting === "dropped") return false;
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
  const question = {
    title: `Send ${nameOf(task)} back`,
    body: "It runs again with your feedback, and so does everything that depends on it.",
    confirm: "Send back",
  };
  const reply = await sendText(question, { label: "What should change", required: true }, (feedback) =>
    act("redo_task", { taskId: task.id, feedback }),
  );
  if (reply) go("task", { id: reply.task.id });
}

function reject(taskId, name) {
  const question = { title: `Reject ${name}?`, confirm: "Reject", danger: true };
  sendText(question, { label: "Reason (optional)" }, (reason) =>
    act("reject_task", { taskId, reason }, `Rejected ${name}.`),
  );
}

function answer(why) {
  const question = { title: `Question from ${nameOf(why)}`, body: asked(why), confirm: "Send" };
  sendText(question, { label: "Your answer", required: true }, async (answer) => {
    // Somebody else may have answered while the dialog was open, and the task may ask something new.
    const now = await call("explain_task", { taskId: why.taskId });
    if (now.ok && isAsking(now) && now.reason !== why.reason) {
      why = now;
      return { ok: false, error: `That question has been answered. It now asks: ${asked(now)}` };
    }
    return act("answer_question", { taskId: why.taskId, answer }, "Answered.");
  });
}

function retry(taskId, name) {
  const question = { title: `Retry ${name}`, confirm: "Retry" };
  sendText(question, { label: "Feedback for the next attempt (optional)" }, (feedback) =>
    act("retry_task", { taskId, feedback }, `Retrying ${name}.`),
  );
}

/** The reply, or null if the person backs out. A text that is refused comes back, with the reason. */
async function sendText(question, field, send) {
  const given = await ask({ ...question, fields: [{ ...field, name: "text", long: true }] });
  if (!given) return null;
  const reply = await send(given.text || null);
  if (reply.ok) return reply;
  if (!given.text) return null;
  return sendText({ ...question, body: reply.error }, { ...field, value: given.text }, send);
}
