// Writing to a task, ending it, and taking it out of its goal.

import { ask, sendText, toast } from "../dialogs.js";
import { h } from "../dom.js";
import { nameOf, number } from "../format.js";
import { deleteComments } from "../review/drafts.js";
import { call } from "../socket.js";
import { act } from "../store.js";

/** `to` may be a pane too. */
export function writeTo(to, name) {
  sendText({ title: `Message to ${name}`, confirm: "Send" }, { label: "Message", required: true }, (body) =>
    act("send_message", { to, body, from: "person" }, "Sent."),
  );
}

export async function cancel(task) {
  const question = {
    title: `Cancel ${nameOf(task)}?`,
    body: "Its processes end and its work is saved. You can retry it later.",
    confirm: "Cancel the task",
    cancel: "Keep it",
    danger: true,
  };
  if (await ask(question)) act("cancel_task", { taskId: task.id }, `Cancelled ${nameOf(task)}.`);
}

export async function drop(task) {
  const standing = await call("get_task_standing", { taskId: task.id });
  if (!standing.ok) return toast(standing.error, true);
  const { descendants, firstDescendants: names } = standing;
  const more = descendants > names.length ? ` and ${number(descendants - names.length)} more` : "";
  const along = descendants ? ` What depends on it is dropped too: ${names.join(", ")}${more}.` : "";
  const question = {
    title: `Drop ${nameOf(task)}?`,
    body: [
      h("p", null, `It does not land, and its work is kept.${along}`),
      h(
        "p",
        null,
        "The rest is replayed on the newest base. A task that then conflicts goes back to its agent.",
      ),
    ],
    confirm: "Drop the task",
    cancel: "Keep it",
    danger: true,
  };
  if (!(await ask(question))) return;
  const { tasks = [] } = await act("drop_task", { taskId: task.id }, `Dropped ${nameOf(task)}.`);
  // The review would be refused with them.
  deleteComments(task.goalId, (comment) => tasks.some(({ id }) => id === comment.taskId));
}
