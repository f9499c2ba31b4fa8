// Comments on lines, and sending them back to the tasks that wrote the lines.

import { ask, toast } from "../dialogs.js";
import { h } from "../dom.js";
import { nameOf, plural, visible } from "../format.js";
import { go, route } from "../route.js";
import { call } from "../socket.js";
import { drawNow, refreshAll } from "../store.js";
import { button } from "../views/parts.js";
import { commentsOf, deleteComments, saveComment } from "./drafts.js";

/** A comment shows wherever the same content does, be that in a task's changes or in its goal's. */
export const anchorOf = (file, line = 0, removed = false) =>
  encodeURIComponent(`${removed ? `-${file.oldId}` : file.newId} ${line} ${file.path}`);

export const written = (review) => commentsOf(review).filter((one) => one.body.trim());

const latestOf = ({ review, anchor }) => commentsOf(review).find((one) => one.anchor === anchor);
const amend = (comment, changes) => latestOf(comment) && saveComment({ ...latestOf(comment), ...changes });
const authorOf = ({ taskId, taskName, isCommand, landed }) => ({ taskId, taskName, isCommand, landed });

/** With no `line`, it is on the whole file. */
export function startComment({ review, goalId, reply }, file, line, removed = false, code = "") {
  const { path, oldId, newId } = file;
  const anchor = anchorOf(file, line, removed);
  const { repository, old, new: tip } = reply;
  const comment = latestOf({ review, anchor }) ?? {
    ...{ review, anchor, file: path, path, line, removed, body: "", ...authorOf(file) },
    content: removed ? oldId : newId,
    // A generated line could fill the browser's storage.
    code: code.trim().slice(0, 1000).toWellFormed(),
    lookUp: { goalId, repository, old, new: tip, path, line, removed },
  };
  edit(comment);
  findAuthor(comment);
}

/** The box has the focus at once, or the first letters would act as shortcuts. */
function edit(comment) {
  saveComment({ ...comment, before: comment.before ?? comment.body });
  drawNow();
  document.getElementById(`comment ${comment.anchor}`)?.focus();
}

async function findAuthor(comment) {
  if (comment.taskId) return;
  const reply = await call("find_line_author", comment.lookUp);
  const { path = comment.path, line = comment.line, choices } = reply;
  if (reply.ok) amend(comment, { ...authorOf(reply), path, line, choices });
  else toast(reply.error, true);
}

function authorChoice(comment) {
  const { taskId, taskName, choices = [], lookUp } = comment;
  if (choices.length < 2) return h("strong", null, taskName ?? "…");
  const onchange = ({ target }) =>
    amend(comment, { ...authorOf(choices[target.selectedIndex]), path: lookUp.path, line: lookUp.line });
  const option = (one) => h("option", { selected: one.taskId === taskId }, one.taskName);
  return h("select", { "aria-label": "The task that gets it", onchange }, choices.map(option));
}

/** While it is being edited, `before` is the text that Cancel brings back. */
export function commentBox(comment) {
  const { review, anchor, body, before } = comment;
  const finish = (text) => {
    document.getElementById(anchor)?.focus({ preventScroll: true });
    if (text.trim()) amend(comment, { body: text, before: undefined });
    else deleteComments(review, (one) => one.anchor === anchor);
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
      h("small.grow", null, "Not sent yet · for ", authorChoice(comment)),
      !isEditing && [
        button("Edit", () => edit(comment), "small"),
        button("Delete", () => finish(""), "small"),
      ],
    ),
    isEditing
      ? [
          h("textarea", {
            id: `comment ${anchor}`,
            rows: 3,
            value: body,
            placeholder: "What should change here?",
            "aria-label": "Comment",
            oninput: ({ target }) => amend(comment, { body: target.value }),
            onkeydown,
          }),
          h(
            ".actions",
            null,
            button("Cancel", () => finish(before)),
            button("Add to the review", () => finish(latestOf(comment).body), "primary"),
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
  const unplaced = written(review).filter((one) => !one.taskId);
  if (unplaced.length) await Promise.all(unplaced.map(findAuthor));
  const comments = written(review);
  const authors = [...(task ? [{ ...task, taskName: nameOf(task) }] : []), ...comments];
  const caution = (mark, text) => {
    const which = new Set(authors.filter((one) => one[mark]).map((one) => one.taskName));
    return which.size > 0 && h("p.refusal", null, `${[...which].join(", ")}: ${text}`);
  };
  const names = [...new Set(authors.map((one) => one.taskName))].filter(Boolean);
  const label = comments.length ? `Anything else for ${names[0]} (optional)` : "What should change";
  const given = await ask({
    title: `Send ${names.length > 3 ? plural(names.length, "task") : names.join(", ")} back`,
    body: [
      refusal && h("p.refusal", { role: "alert" }, refusal),
      h("p", null, "Each task goes on from its work, with your feedback. What depends on it runs again."),
      caution("isCommand", "a command, which sees your feedback only if it reads $ORCHESTRA_FEEDBACK_FILE."),
      caution("landed", "landed already. That commit stays, and the new work has to land too."),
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
  const reply = await call("send_review", { comments: said, revive });
  refreshAll();
  if (!reply.ok) return sendBack(review, task, given.note, reply.error);
  toast(reply.warning ?? "Sent back.", Boolean(reply.warning));
  deleteComments(review, ({ anchor }) => going.some((one) => one.anchor === anchor));
  const { view, id } = route();
  if (view === "goal") go("goal", { id });
  else if (reply.successors[task?.id]) go("task", { id: reply.successors[task.id], tab: "since" });
}

function listed({ review, anchor, taskName, path, line, removed, code, body }) {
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
      h("code.grow", null, `${visible(path)}${line ? `:${line}` : ""}${removed ? " (removed)" : ""}`),
      h("small", null, taskName),
      h("button.link", { type: "button", onclick: remove }, "Delete"),
    ),
    code && h("code.quoted", null, visible(code)),
    h("p", null, body),
  );
}
