// The changes of a task or a goal: the list of files, and each file with its lines.

import { h } from "../dom.js";
import { bytes, number, visible } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { lazy, lazyBlocks } from "../lazy.js";
import { href } from "../route.js";
import { holdPlace } from "../scrolling.js";
import { drawNow, query, redraw } from "../store.js";
import { badge, diffstat, loaded, meter } from "../views/parts.js";
import { anchorOf, commentBox, sendButton, startComment, written } from "./comments.js";
import { commentsOf, preferSplit, prefersSplit, setViewed, viewedState } from "./drafts.js";
import { expectedLines, LINE_HEIGHT, lines } from "./lines.js";

const HEAD_HEIGHT = 44;
const LISTED_HEIGHT = 28;
const LISTED_A_BLOCK = 100;
const LONG_DELETION = 50;
const STATUSES = {
  added: ["Added", "done"],
  deleted: ["Deleted", "failed"],
  renamed: ["Renamed", "accent"],
  edited: ["Edited", "quiet"],
};
const MODES = {
  100644: "a plain file",
  100755: "an executable",
  120000: "a symbolic link",
  160000: "a submodule",
};
const isNarrow = matchMedia("(width < 1000px)");
// Files that were opened or closed by hand, whatever their mark says.
const toggled = new Map();
let filter = { scope: null, text: "" };
let showsList = null;
// The file at the top of the screen.
let atTop = null;

/**
 * `target` is for list_changes, which is asked again when `version` changes. Marks are kept under `scope`,
 * and comments under `review`. `task` is the one on show, if it is not a whole goal.
 */
export function changes({ target, version, scope, review, task, takesComments, none }) {
  return loaded(query("list_changes", target, version), (reply) => {
    if (!reply.files.length) return h("p.card.hint", null, none ?? "No files were changed.");
    for (const file of reply.files) file.name ??= `${task ? "" : (file.taskName ?? "")}/${file.path}`;
    if (filter.scope !== scope) filter = { scope, text: "" };
    const all = commentsOf(review);
    const diff = {
      ...{ reply, scope, review, task, takesComments, goalId: target.goalId },
      isSplit: prefersSplit() && !isNarrow.matches,
      comments: new Map(all.map((one) => [one.anchor, one])),
    };
    const wanted = filter.text.toLowerCase();
    const files = reply.files.filter((file) => `${file.name} ${file.oldPath}`.toLowerCase().includes(wanted));
    const hasList = showsList ?? !isNarrow.matches;
    return h(
      ".review",
      { class: takesComments && "takes-comments" },
      toolbar(diff, hasList),
      notice(
        reply.conflicts,
        "Other work changed the same lines meanwhile, so the reviewed version has conflict markers in",
      ),
      notice(reply.missing, "This repository lacks the commits of"),
      h(
        ".review-body",
        null,
        hasList && fileList(diff, files),
        h(
          ".files",
          null,
          files.map((file) => fileCard(diff, file)),
          !files.length && h("p.card.hint", null, "No file matches."),
        ),
      ),
    );
  });
}

const notice = (names, text) =>
  names?.length > 0 && h("p.notice", { "data-tone": "attention" }, `${text} ${visible(names.join(", "))}.`);

function toolbar({ reply: { files }, scope, review, task, takesComments, isSplit }, hasList) {
  const sum = (name) => files.reduce((total, file) => total + (file[name] ?? 0), 0);
  const viewed = files.filter((file) => viewedState(scope, file) === "viewed").length;
  const layout = (label, wanted) =>
    h(
      "button",
      {
        "aria-pressed": wanted === isSplit,
        "aria-keyshortcuts": wanted === isSplit ? null : "s",
        onclick: () => preferSplit(wanted),
      },
      label,
    );
  return h(
    ".review-bar",
    null,
    iconButton("list", "List of files", () => redraw((showsList = !hasList)), { "aria-expanded": hasList }),
    diffstat({ files: files.length, insertions: sum("insertions"), deletions: sum("deletions") }),
    h(
      ".viewed-count",
      null,
      h("small", null, `${number(viewed)} of ${number(files.length)} viewed`),
      meter(viewed / files.length, "accent", "Files viewed"),
    ),
    !isNarrow.matches &&
      h(
        ".choice",
        { role: "group", "aria-label": "Layout" },
        layout("Unified", false),
        layout("Side by side", true),
      ),
    takesComments && written(review).length > 0 && sendButton(review, task, "primary"),
  );
}

const folderOf = (file) => file?.name.slice(0, file.name.lastIndexOf("/")).replace(/^\//, "");
const keyOf = ({ scope }, file) => `${scope} ${file.name}`;

const isOn = (file, comment) =>
  comment.file === file.path &&
  (!file.taskId || comment.taskId === file.taskId || comment.taskName === file.taskName);

function commentCount({ review }, file) {
  const { length } = written(review).filter((one) => isOn(file, one));
  return length > 0 && h("small.comment-count", { title: "Comments" }, icon("message"), length);
}

/** The comments on the file as a whole, and those whose lines are in another version of it. */
function commentsAbove(diff, file) {
  return [...diff.comments.values()]
    .filter((one) => one.anchor === anchorOf(file) || isOn(file, one))
    .map((one) => {
      if (!one.line) return commentBox(one);
      if (one.content === (one.removed ? file.oldId : file.newId)) return null;
      const where = [badge(["Another version", "attention"]), ` Line ${one.line}: `];
      return [h("p.file-note", null, where, h("code", null, visible(one.code))), commentBox(one)];
    });
}

function fileList(diff, files) {
  const choose = (file) => {
    if (isNarrow.matches) showsList = false;
    showFile(keyOf(diff, file));
  };
  const entry = (file, before) => {
    const folder = folderOf(file);
    const isViewed = viewedState(diff.scope, file) === "viewed";
    return [
      folder &&
        folder !== folderOf(before) &&
        h(
          ".folder",
          { title: folder },
          icon("folder"),
          h("span.grow", null, h("bdi", null, visible(folder))),
        ),
      h(
        "button",
        {
          key: file.name,
          class: folder && "inside",
          "aria-current": keyOf(diff, file) === atTop || null,
          title: file.path,
          "data-tone": STATUSES[file.status][1],
          onclick: () => choose(file),
        },
        icon(file.status),
        h("span.grow", null, visible(file.path.split("/").at(-1))),
        commentCount(diff, file),
        isViewed && h("span", { role: "img", "aria-label": "viewed" }, icon("check")),
      ),
    ];
  };
  const block = (start) =>
    files.slice(start, start + LISTED_A_BLOCK).map((file, at) => entry(file, files[start + at - 1]));
  return h(
    "nav.file-list",
    { "aria-label": "Files" },
    h("input", {
      type: "search",
      value: filter.text,
      placeholder: "Filter files",
      "aria-label": "Filter files",
      "aria-keyshortcuts": "t",
      oninput: ({ target }) => drawNow((filter.text = target.value)),
      onkeydown: (event) => {
        if (["Enter", "ArrowDown"].includes(event.key) && files.length) {
          event.preventDefault();
          choose(files[0]);
        } else if (event.key === "Escape") document.querySelector("main").focus({ preventScroll: true });
      },
    }),
    h(".entries", null, lazyBlocks(`list ${diff.scope}`, files.length, LISTED_A_BLOCK, LISTED_HEIGHT, block)),
  );
}

/** Bring a file to the top, and the focus to it. */
export function showFile(key) {
  atTop = key;
  const show = () => {
    const part = document.querySelector(`.files > [data-lazy="${CSS.escape(key)}"]`);
    part?.scrollIntoView();
    part?.querySelector(".opener")?.focus({ preventScroll: true });
  };
  show();
  holdPlace(show);
  redraw();
}

function fileCard(diff, file) {
  const key = keyOf(diff, file);
  const state = viewedState(diff.scope, file);
  const isLongDeletion = file.status === "deleted" && file.deletions > LONG_DELETION;
  const isOpen = toggled.get(key) ?? (state !== "viewed" && !isLongDeletion);
  const hasLines =
    file.kind !== "binary" && file.kind !== "submodule" && file.insertions + file.deletions > 0;
  const height = HEAD_HEIGHT + (isOpen && hasLines ? expectedLines(diff, file) * LINE_HEIGHT : 0);
  return lazy(key, height, () => {
    // A file that closes under its own sticky head would leave the person far below it.
    const stay = ({ target }) => target.closest(".file").getBoundingClientRect().top < 0 && showFile(key);
    const toggle = (event) => {
      redraw(toggled.set(key, !isOpen));
      stay(event);
    };
    const mark = (event) => {
      toggled.delete(key);
      setViewed(diff.scope, file, state !== "viewed");
      stay(event);
    };
    const commentOnFile = () => {
      toggled.set(key, true);
      startComment(diff, file);
    };
    const name = file.status === "renamed" ? `${file.oldPath} → ${file.path}` : file.path;
    return h(
      "section.file",
      { "aria-label": file.path },
      h(
        "header.file-head",
        null,
        h(
          "button.opener",
          { "aria-expanded": isOpen, onclick: toggle },
          icon("down"),
          h("span.path", null, visible(name)),
        ),
        file.status !== "edited" && badge(STATUSES[file.status]),
        state === "changed" && badge(["Changed since you viewed it", "attention"]),
        file.taskId && !diff.task && h("a.link", { href: href("task", { id: file.taskId }) }, file.taskName),
        hasLines && diffstat(file),
        commentCount(diff, file),
        h(
          "button.viewed",
          { role: "checkbox", "aria-checked": state === "viewed", onclick: mark },
          icon("check"),
          "Viewed",
        ),
        diff.takesComments &&
          iconButton("message", "Comment on the file", commentOnFile, { id: anchorOf(file) }),
      ),
      isOpen && [
        notesOn(file, hasLines).map((note) => h("p.file-note", null, note)),
        commentsAbove(diff, file),
        hasLines && lines(diff, file),
      ],
    );
  });
}

function notesOn({ kind, status, oldMode, newMode, oldId, newId, oldBytes, newBytes }, hasLines) {
  const both = (...sides) => sides.filter(Boolean).join(" → ");
  const isSame = oldId === newId;
  const hasNewMode = MODES[oldMode] && MODES[newMode] && oldMode !== newMode;
  return [
    hasNewMode && `It was ${MODES[oldMode]}, and is now ${MODES[newMode]}.`,
    kind === "symlink" && !hasNewMode && "A symbolic link. Its line is the target.",
    kind === "binary" &&
      !isSame &&
      `A binary file: ${both(oldId && bytes(oldBytes), newId && bytes(newBytes))}`,
    kind === "submodule" && `A submodule: ${both(oldId?.slice(0, 10), newId?.slice(0, 10))}`,
    isSame && status === "renamed" && "Its content is the same.",
    kind === "text" && !hasLines && !isSame && "An empty file.",
    status === "added" && newMode === "100755" && "It is executable.",
  ].filter(Boolean);
}

/** The first file on the screen, unless `preferred` is on it too. */
export function fileOnScreen(preferred = null) {
  const top = document.querySelector(".review-bar")?.getBoundingClientRect().bottom;
  return [preferred, ...document.querySelectorAll(".files > [data-drawn]")].find((part) => {
    const box = part?.getBoundingClientRect();
    return box?.bottom > top + 16 && box.top < innerHeight;
  });
}

function followScroll({ target }) {
  const key = target.matches?.("main") && fileOnScreen()?.dataset.lazy;
  if (key && key !== atTop) redraw((atTop = key));
}

addEventListener("scroll", followScroll, { capture: true, passive: true });
isNarrow.addEventListener("change", () => redraw((showsList = null)));
