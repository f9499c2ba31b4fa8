// The lines of one file, in one column or side by side, a page at a time.

import { h } from "../dom.js";
import { plural, visible } from "../format.js";
import { iconButton } from "../icons.js";
import { lazy } from "../lazy.js";
import { query, redraw } from "../store.js";
import { anchorOf, commentBox, startComment } from "./comments.js";

export const LINE_HEIGHT = 20;
const LONG_LINE = 10000;
const UNFOLD_STEP = 20;
const UNFOLD_MOST = 100;
// By file and fold, the range of it that was opened.
const unfolded = new Map();
// By file, how many rows it shows, and how many are in a page.
const sizes = new Map();
const drawn = new WeakMap();

/** A file that only one side has would leave half of the width empty. */
const isTwoSided = (diff, file) => Boolean(diff.isSplit && file.oldId && file.newId);

export const expectedLines = (diff, file) =>
  (isTwoSided(diff, file) ? Math.max(file.insertions, file.deletions) : file.insertions + file.deletions) +
  (file.oldId && file.newId ? 7 : 0);

export function lines(diff, file) {
  const { path, oldId, newId } = file;
  const id = `${oldId} ${newId} ${path}`;
  const isSplit = isTwoSided(diff, file);
  const read = (part) =>
    query("read_changed_lines", { repository: diff.reply.repository, path, oldId, newId, ...part }, "fixed");
  const size = sizes.get(id);
  const count = size ? Math.ceil(size.total / size.pageRows) : 1;
  const share = (number) =>
    size ? Math.min(size.pageRows, size.total - number * size.pageRows) / size.total : 1;
  const height = Math.max(expectedLines(diff, file), size?.total ?? 0) * LINE_HEIGHT;
  const page = (_, number) =>
    lazy(`${id} ${isSplit} ${number}`, height * share(number), () => {
      const reply = read({ page: number });
      if (!reply?.ok) return reply && h("p.file-note", null, reply.error);
      if (!sizes.has(id)) redraw(sizes.set(id, { total: reply.total, pageRows: reply.pageRows }));
      return rows({ diff, file, id, isSplit, read }, reply.rows);
    });
  // A selection stays on the side where it began.
  const onpointerdown = ({ target, currentTarget }) =>
    (currentTarget.dataset.selecting = target.closest("[data-side]")?.dataset.side ?? "");
  return h(".lines", { class: isSplit && "split", onpointerdown }, Array.from({ length: count }, page));
}

function rows(place, all) {
  const found = [];
  // In one column, a change's removed lines all come before its added ones.
  let added = [];
  for (const row of all) {
    if (row.same || row.fold) found.push(added.splice(0));
    if (row.fold) found.push(fold(place, row.fold, row.heading));
    else if (place.isSplit) found.push(line(place, row, ["old", "new"]));
    else if (row.same) found.push(line(place, row, ["new"]));
    else {
      if (row.removed) found.push(line(place, row, ["old"]));
      if (row.added) added.push(line(place, row, ["new"]));
    }
  }
  return [found, added];
}

/** A drawing describes only the rows that it has not seen, since most drawings change none. */
function line(place, row, sides) {
  const { diff, file } = place;
  const name = `${sides} ${diff.takesComments}`;
  if (drawn.get(row)?.reply !== diff.reply) drawn.set(row, { reply: diff.reply });
  const known = drawn.get(row);
  const key = sides.map((side) => `${side} ${row[side]}`).join();
  known[name] ??= h(
    ".row",
    { key },
    sides.map((side) => cells(place, row, side)),
  );
  if (!diff.comments.size) return known[name];
  const anchors = [
    row.removed && sides.includes("old") && anchorOf(file, row.old, true),
    row.new && sides.includes("new") && anchorOf(file, row.new, false),
  ];
  return [
    known[name],
    anchors.map((anchor) => diff.comments.has(anchor) && commentBox(diff.comments.get(anchor))),
  ];
}

function cells({ diff, file, isSplit }, row, side) {
  const kind = row.same ? "same" : side === "old" ? "removed" : "added";
  const runs = row[kind];
  if (!runs) return h(".absent", { key: side });
  const isRemoved = kind === "removed";
  const number = isRemoved ? row.old : row.new;
  const props = { key: side, "data-kind": kind, "data-side": side };
  const numbers =
    row.same && !isSplit ? { "data-old": row.old, "data-new": row.new } : { [`data-${side}`]: row[side] };
  const comment = () => startComment(diff, file, number, isRemoved, runs.map(([text]) => text).join(""));
  const noLineEnd =
    row.noLineEnd?.[side] && h("span.no-line-end", { title: "No line end at the end of the file" });
  return [
    h("button.gutter", {
      ...props,
      ...numbers,
      id: side === "new" || isRemoved ? anchorOf(file, number, isRemoved) : null,
      tabindex: -1,
      "aria-label": `${diff.takesComments ? "Comment on " : ""}${isRemoved ? "removed " : ""}line ${number}`,
      onclick: diff.takesComments ? comment : null,
    }),
    h(".code", props, h("div", null, runs.map(run), noLineEnd)),
  ];
}

function run([text, kind, isChanged]) {
  if (kind || isChanged)
    return h(isChanged ? "mark" : "span", { class: kind && `token-${kind}` }, visible(text));
  if (text.length <= LONG_LINE) return visible(text);
  // A minified file would take the browser seconds to lay out, and bury the files after it.
  return h(
    "details",
    null,
    h("summary", null, `A line of ${plural(text.length, "character")}`),
    visible(text),
  );
}

function fold(place, [start, end], heading) {
  if (start === end) return null;
  const key = `${place.id} ${start} ${end}`;
  const opened = unfolded.get(key);
  const reply = opened && place.read({ unfold: opened });
  if (reply?.ok)
    return [fold(place, [start, opened[0]]), rows(place, reply.rows), fold(place, [opened[1], end], heading)];
  const open = (from, to) => (event) => {
    // The button goes, and the keyboard must keep its place.
    const row = event.target.closest(".fold");
    (row.previousSibling ?? row.nextSibling)?.querySelector(".gutter")?.focus({ preventScroll: true });
    redraw(unfolded.set(key, [from, to]));
  };
  const count = end - start;
  const some = count > UNFOLD_MOST ? `${UNFOLD_MOST} of ` : "";
  return h(
    ".fold",
    { key },
    h(
      ".unfold",
      null,
      count > UNFOLD_STEP && [
        iconButton("down", `Show the first ${UNFOLD_STEP} of these lines`, open(start, start + UNFOLD_STEP)),
        iconButton("up", `Show the last ${UNFOLD_STEP} of these lines`, open(end - UNFOLD_STEP, end)),
      ],
    ),
    h(
      "button",
      { onclick: open(start, Math.min(end, start + UNFOLD_MOST)) },
      `Show ${some}${plural(count, "line")}`,
    ),
    h("span.grow", null, reply?.error ?? visible(heading ?? "")),
  );
}
