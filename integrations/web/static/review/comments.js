// Comments on lines, and sending them back to the tasks that wrote the lines.

import { ask, toast } from "../dialogs.js";
import { h } from "../dom.js";
import { nameOf, plural, visible } from "../format.js";
import { go, route } from "../route.js";
import { focusWhenDrawn } from "../shortcuts.js";
import { call } from "../socket.js";
import { act } from "../store.js";
import { button } from "../views/parts.js";
import { commentsOf, deleteComments, saveComment } from "./drafts.js";

/** A comment shows wherever the same content does, be that in a task's changes or in its goal's. */
export const anchorOf = (file, line, removed) =>
  encodeURIComponent(`${removed ? `-${file.oldId}` : file.newId} ${line} ${file.path}`);

export const written = (review) => commentsOf(review).filter((one) => one.body.trim());

export async function startComment({ review, goalId, reply }, file, line, removed, code) {
  const anchor = anchorOf(file, line, removed);
  let comment = commentsOf(review).find((one) => one.anchor === anchor);
  if (!comment) {
    const { repository, old, new: tip } = reply;
    const owner = file.taskId
      ? { ...file, line, ok: true }
      : await call("find_line_author", { goalId, repository, old, new: tip, path: file.path, line, removed });
    if (!owner.ok) return toast(owner.error, true);
    const { taskId, taskName, path } = owner;
    // A generated line could fill the browser's storage.
    code = code.trim().slice(0, 1000).toWellFormed();
    comment = { review, anchor, file: file.path, taskId, taskName, path, line: owner.line, removed, code };
  }
  saveComment({ body: "", ...comment, before: comment.before ?? comment.body ?? "" });
  focusWhenDrawn(`comment ${anchor}`);
}

/** While it is being edited, `before` is the text that Cancel brings back. */
export function commentBox(comment) {
  const { review, anchor, taskName, body, before } = comment;
  const latest = () => commentsOf(review).find((one) => one.anchor === anchor);
  const finish = (text) => {
    document.getElementById(anchor)?.focus({ preventScroll: true });
    if (text.trim()) saveComment({ ...comment, body: text, before: undefined });
    else deleteComments(review, (one) => one.anchor === anchor);
  };
  const edit = () => {
    saveComment({ ...comment, before: body });
    focusWhenDrawn(`comment ${anchor}`);
  };
  const onkeydown = (event) => {
    const isSave = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    // Escape keeps the text too, as a slip must not throw it away.
    if (!event.isComposing && (isSave || event.key === "Escape")) {
      event.preventDefault();
      finish(event.target.value);
    }
  };
  const isEditing = before !== undefined;
  return h(
    ".comment",
    { key: anchor },
    h(
      ".line",
      null,
      h("small.grow", null, "Not sent yet · for ", h("strong", null, taskName)),
      !isEditing && [button("Edit", edit, "small"), button("Delete", () => finish(""), "small")],
    ),
    isEditing
      ? [
          h("textarea", {
            id: `comment ${anchor}`,
            rows: 3,
            value: body,
            placeholder: "What should change here?",
            "aria-label": "Comment",
            oninput: ({ target }) => saveComment({ ...comment, body: target.value }),
            onkeydown,
          }),
          h(
            ".actions",
            null,
            button("Cancel", () => finish(before)),
            button("Add to the review", () => finish(latest().body), "primary"),
          ),
        ]
      : h("p", null, body),
  );
}

export function sendButton(review, task, kind = "") {
  const count = written(review).length;
  const props = { key: "send", class: kind, "aria-keyshortcuts": "Shift+S" };
  return (
    (count > 0 || task) &&
    h(
      "button.button",
      { ...props, onclick: () => sendBack(review, task) },
      count ? `Send ${plural(count, "comment")} back` : "Send back",
    )
  );
}

/** All the review's comments go in one redo, with a note for `task` if there is one. */
export async function sendBack(review, task, note = "", refusal = null) {
  const comments = written(review);
  const names = [...new Set([task && nameOf(task), ...comments.map((one) => one.taskName)])].filter(Boolean);
  const label = comments.length ? `Anything else for ${names[0]} (optional)` : "What should change";
  const given = await ask({
    title: `Send ${names.length > 3 ? plural(names.length, "task") : names.join(", ")} back`,
    body: [
      refusal && h("p.refusal", { role: "alert" }, refusal),
      h("p", null, "Each task goes on from its work, with your feedback. What depends on it runs again."),
      comments.length > 0 && h("ul.comments", null, comments.map(listed)),
    ],
    fields: task ? [{ name: "note", label, long: true, required: !comments.length, value: note }] : [],
    confirm: "Send back",
  });
  if (!given) return;
  const going = written(review).filter(({ anchor }) => comments.some((one) => one.anchor === anchor));
  const said = going.map(({ taskId, path, line, removed, code, body }) => ({
    taskId,
    path,
    line,
    removed,
    code,
    body,
  }));
  if (given.note?.trim()) said.push({ taskId: task.id, body: given.note });
  const revive = task?.waiting === "dropped" ? task.id : null;
  const reply = await act("send_review", { comments: said, revive }, "Sent back.");
  if (!reply.ok) return sendBack(review, task, given.note, reply.error);
  deleteComments(review, ({ anchor }) => going.some((one) => one.anchor === anchor));
  const { view, id } = route();
  if (view === "goal") go("goal", { id });
  else if (reply.successors[task?.id]) go("task", { id: reply.successors[task.id], tab: "since" });
}

function listed({ review, anchor, taskName, path, line, body }) {
  const remove = ({ target }) => {
    deleteComments(review, (one) => one.anchor === anchor);
    target.form.querySelector(".primary").focus();
    target.closest("li").remove();
  };
  return h(
    "li",
    null,
    h(
      ".line",
      null,
      h("code.grow", null, `${visible(path)}:${line}`),
      h("small", null, taskName),
      h("button.link", { type: "button", onclick: remove }, "Delete"),
    ),
    h("p", null, body),
  );
}
