// A goal's tasks from left to right, each after all that it depends on.

import { h } from "../dom.js";
import { nameOf } from "../format.js";
import { href } from "../route.js";
import { dot, stateOf } from "./parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [188, 62, 44, 16];
const USUAL_ROWS = 6;

export function graph(tasks) {
  const { places, width, height } = layOut(tasks);
  const edge = (task, parent) => {
    const [from, to] = [places.get(parent), places.get(task.id)];
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
    const bend = x2 - GAP_X / 2;
    const d = `M${x1} ${y1}H${x2 - GAP_X}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}`;
    return h("path", { d, class: from.task.state === "done" && "passed" });
  };
  const node = (task) => {
    const { x, y } = places.get(task.id);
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
  return h(
    ".card.graph",
    null,
    h(
      ".canvas",
      { vars },
      h(
        "svg",
        { width, height, "aria-hidden": true },
        tasks.map((task) => task.after.map((parent) => edge(task, parent))),
      ),
      tasks.map(node),
    ),
  );
}

function layOut(tasks) {
  const byId = new Map(tasks.map((task) => [task.id, task]));
  const depths = new Map();
  const depthOf = (task) => {
    if (!depths.has(task))
      depths.set(task, Math.max(-1, ...task.after.map((id) => depthOf(byId.get(id)))) + 1);
    return depths.get(task);
  };
  const stages = Object.values(Object.groupBy(tasks, depthOf));
  const tallest = Math.max(...stages.map((stage) => stage.length));
  // Only tasks without edges may wrap: an edge that passed behind a task would seem to start there.
  const rows = stages.length === 1 ? Math.ceil(tallest / 4) : tallest;
  const places = new Map();
  // Level with its parents, a task's edges cross least.
  const level = (task) => task.after.reduce((sum, id) => sum + places.get(id).y / task.after.length, 0);
  let columns = 0;
  for (const stage of stages) {
    stage.sort((one, other) => level(one) - level(other));
    const top = Math.max(Math.min(rows, USUAL_ROWS) - stage.length, 0) / 2;
    stage.forEach((task, index) => {
      const x = (columns + Math.floor(index / rows)) * (WIDTH + GAP_X);
      places.set(task.id, { task, x, y: (top + (index % rows)) * (HEIGHT + GAP_Y) });
    });
    columns += Math.ceil(stage.length / rows);
  }
  return { places, width: columns * (WIDTH + GAP_X) - GAP_X, height: rows * (HEIGHT + GAP_Y) - GAP_Y };
}
