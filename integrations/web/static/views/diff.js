// A unified diff, file by file.

import { h } from "../dom.js";
import { number, plural } from "../format.js";
import { query } from "../store.js";
import { loaded } from "./parts.js";

const MAX_CHARS = 150000;
const KINDS = { "+": "added", "-": "removed", "@": "hunk" };
// Not `^`, which also matches after a carriage return in a file's own text.
const FILE_START = /(?<=\n)(?=diff --git )/;
// Thousands of lines, described once for each reply.
const drawn = new WeakMap();

export function diffOf(target, version) {
  return loaded(query("read_task_diff", { ...target, maxChars: MAX_CHARS }, version), (reply) => {
    if (!drawn.has(reply)) drawn.set(reply, draw(reply, target));
    return drawn.get(reply);
  });
}

export function diffstat({ files, insertions, deletions }) {
  return h(
    "span.diffstat",
    null,
    plural(files, "file"),
    h("ins", null, `+${number(insertions)}`),
    h("del", null, `−${number(deletions)}`),
  );
}

function draw({ diff, diffstat: stat, more }, target) {
  if (!diff) return h("p.card.hint", null, "No files were changed.");
  return h(
    ".diff",
    null,
    diffstat(stat),
    diff.split(FILE_START).map(file),
    more &&
      h(
        "p.hint",
        null,
        "This is the beginning. For all of it, run ",
        h("code", null, `orchestra diff ${target.taskId?.slice(0, 8) ?? target.goalId}`),
      ),
  );
}

function file(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  const start = lines.findIndex((line) => line.startsWith("@@"));
  const name = lines[0].match(/ "?b\/(.*?)"?$/)?.[1] ?? lines[0];
  let [before, after] = [0, 0];
  const row = (line) => {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    const numbers = {
      "data-before": /^[ -]/.test(line) && before++,
      "data-after": /^[ +]/.test(line) && after++,
    };
    return h("div", { "data-kind": KINDS[line[0]], ...numbers }, h("span", null, line));
  };
  return h(
    "details.card.file",
    { open: true },
    h("summary", null, name),
    h(".lines", null, h("div", null, lines.slice(Math.max(start, 1)).map(row))),
  );
}
