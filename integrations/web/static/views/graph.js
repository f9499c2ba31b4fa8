// A goal's tasks from left to right, each after all that it depends on.
//
// Tasks sit on a grid. An edge that skips a column runs in a lane under its first task's row, where no task
// is, so that it never seems to start or end at another. Only the edges of one task share a lane.

import { h } from "../dom.js";
import { nameOf } from "../format.js";
import { href } from "../route.js";
import { dot, stateOf } from "./parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, LANE] = [188, 62, 56, 16, 7];
const LONE_COLUMNS = 4;
const drawn = new WeakMap();

export function graph(tasks) {
  if (!drawn.has(tasks)) drawn.set(tasks, draw(tasks));
  return drawn.get(tasks);
}

function draw(tasks) {
  const { places, width, height } = layOut(tasks);
  const curve = (x, from, to) => `C${x + GAP_X / 2} ${from} ${x + GAP_X / 2} ${to} ${x + GAP_X} ${to}`;
  const edge = (from, to) => {
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - GAP_X, to.y + HEIGHT / 2];
    const way =
      x1 === x2 ? curve(x1, y1, y2) : `${curve(x1, y1, from.laneY)}H${x2}${curve(x2, from.laneY, y2)}`;
    return h("path", { d: `M${x1} ${y1}${way}`, class: from.task.state === "done" && "passed" });
  };
  const node = ({ task, x, y }) => {
    const state = stateOf(task);
    const props = {
      key: task.id,
      href: href("task", { id: task.id }),
      title: task.title,
      "data-tone": state[1],
    };
    return h(
      "a.node",
      { ...props, vars: { x: `${x}px`, y: `${y}px` } },
      h(".line", null, dot(state), h("strong.grow", null, nameOf(task)), h("small.state", null, state[0])),
      h("small.block", null, task.title),
    );
  };
  const vars = {
    width: `${width}px`,
    height: `${height}px`,
    "node-width": `${WIDTH}px`,
    "node-height": `${HEIGHT}px`,
  };
  const edges = places.map((to) => to.parents.map((from) => edge(from, to)));
  return h(
    ".card.graph",
    null,
    h(".canvas", { vars }, h("svg", { width, height, "aria-hidden": true }, edges), places.map(node)),
  );
}

const most = (items, value) => items.reduce((highest, item) => Math.max(highest, value(item)), -1);

function layOut(tasks) {
  const byId = new Map(tasks.map((task) => [task.id, { task }]));
  const places = [...byId.values()];
  for (const place of places) place.parents = place.task.after.map((id) => byId.get(id));
  // Tasks come after their parents, so this hardly ever goes deep.
  const columnOf = (place) => (place.column ??= most(place.parents, columnOf) + 1);
  const columns = Object.values(Object.groupBy(places, columnOf));
  if (columns.length > 1) columns.forEach(giveRows);
  else {
    const put = (place, at) =>
      Object.assign(place, { column: at % LONE_COLUMNS, row: Math.floor(at / LONE_COLUMNS) });
    places.forEach(put);
  }
  for (const place of places)
    for (const from of place.parents) from.reach = Math.max(from.reach ?? 0, place.column);
  let y = 0;
  for (const row of Object.values(Object.groupBy(places, (place) => place.row))) {
    // For each lane under this row, the last column that it is taken for.
    const lanes = [];
    for (const place of row.sort((one, other) => one.column - other.column)) {
      Object.assign(place, { x: place.column * (WIDTH + GAP_X), y });
      if (!(place.reach > place.column + 1)) continue;
      const free = lanes.findIndex((until) => until <= place.column);
      const lane = free < 0 ? lanes.length : free;
      lanes[lane] = place.reach;
      place.laneY = y + HEIGHT + GAP_Y / 2 + (lane + 0.5) * LANE;
    }
    y += HEIGHT + GAP_Y + lanes.length * LANE;
  }
  return { places, width: most(places, (place) => place.x) + WIDTH, height: y - GAP_Y / 2 };
}

/** Level with its parents, a task's edges cross least. */
function giveRows(column) {
  const level = ({ parents }) => parents.reduce((sum, parent) => sum + parent.row / parents.length, 0);
  let row = -1;
  for (const place of column.sort((one, other) => level(one) - level(other)))
    row = place.row = Math.max(row + 1, Math.floor(level(place)));
}
