// The frame around every view: the side rail, and the state of the connection.

import { h } from "../dom.js";
import { colour, number, total } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { href, route } from "../route.js";
import { showShortcuts, VIEWS } from "../shortcuts.js";
import { connection } from "../socket.js";
import { query, redraw } from "../store.js";
import { goalName, goalState, goalView } from "./goal.js";
import { orgView } from "./org.js";
import { addProject, openProject, projectMenu } from "./pane-actions.js";
import { command, dot, empty } from "./parts.js";
import { taskView } from "./task.js";
import { tasksView } from "./tasks.js";
import { workView } from "./work.js";
import { workspaceView } from "./workspace.js";

const DRAW = {
  work: workView,
  workspace: workspaceView,
  tasks: tasksView,
  org: orgView,
  goal: goalView,
  task: taskView,
};
const CONNECTION = {
  online: ["Live", "done"],
  connecting: ["Connecting", "quiet"],
  offline: ["Reconnecting", "attention"],
};
const RAIL_GOALS = 8;
let drawerOpenAt = null;

export function shell() {
  if (connection.state === "signed-out") return signedOut();
  const here = route();
  const status = query("get_status");
  const needs = status?.needsYou?.length + status?.needsLeftOut;
  document.title = needs ? `(${needs}) Orchestra` : "Orchestra";
  return h(
    ".shell",
    { class: drawerOpenAt === location.hash && "drawer-open" },
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content"),
    rail(here, status, needs),
    h(
      "main",
      { key: `${here.view} ${here.id}`, tabindex: -1 },
      connection.state === "offline" &&
        h(
          "p.offline",
          { role: "alert" },
          "Reconnecting. If the server or the page was stopped, run ",
          h("code", null, "orchestra ui"),
        ),
      (Object.hasOwn(DRAW, here.view) ? DRAW[here.view] : workView)(here),
    ),
  );
}

function signedOut() {
  const why = connection.refusal
    ? "That link has been used or has expired."
    : "This browser is not signed in.";
  return h(
    "main.alone",
    null,
    empty(
      "lock",
      "Open Orchestra from your terminal",
      h("p", null, `${why} This command makes a link that works once:`),
      command("orchestra ui"),
    ),
  );
}

function rail(here, status, needs) {
  const current = (isHere) => (isHere ? "page" : null);
  const link = ([view, label]) =>
    h(
      "a.rail-link",
      { href: href(view), "aria-current": current(view === (here.view === "task" ? "tasks" : here.view)) },
      icon(view),
      h("span.grow", null, label),
      view === "work" && needs > 0 && h("span.count", { title: "Needs you" }, needs),
    );
  const goal = (one) =>
    h(
      "a.rail-link",
      { key: one.id, href: href("goal", { id: one.id }), "aria-current": current(here.id === one.id) },
      dot(goalState(one)),
      h("span.grow", null, goalName(one)),
      h("small", null, `${number(one.counts.done)}/${number(total(one.counts))}`),
    );
  const state = CONNECTION[connection.state];
  return h(
    "aside.rail",
    null,
    h(".brand", null, h("img", { src: "logo.svg", alt: "" }), "Orchestra"),
    h(
      "nav.views",
      { "aria-label": "Views" },
      Object.entries(VIEWS).map(link),
      h(
        "button.rail-link.drawer-button",
        { onclick: toggleDrawer },
        icon("more"),
        h("span.grow", null, "More"),
      ),
    ),
    h(
      ".drawer",
      null,
      h(
        ".rail-lists",
        null,
        status?.goals?.length > 0 &&
          h(
            "nav.goals",
            { "aria-label": "Goals" },
            h("h2", null, "Goals"),
            status.goals.slice(0, RAIL_GOALS).map(goal),
            status.goals.length > RAIL_GOALS &&
              h(
                "a.rail-link.hint",
                { href: href("work") },
                `${number(status.goals.length + status.goalsLeftOut - RAIL_GOALS)} more`,
              ),
          ),
        projects(),
      ),
      h(
        "footer",
        null,
        dot(state),
        h("span.grow", null, state[0]),
        iconButton("theme", "Switch between light and dark", switchTheme),
        iconButton("keys", "Keyboard shortcuts", showShortcuts),
      ),
    ),
  );
}

function projects() {
  const known = query("list_projects")?.projects ?? [];
  const project = (one) =>
    h(
      ".project",
      { key: one.id },
      h(
        "button.rail-link",
        { onclick: () => openProject(one), title: one.path },
        h("span.swatch", { vars: { frame: colour(one.color) } }),
        h("span.grow", null, one.name),
      ),
      iconButton("more", `Actions for ${one.name}`, (event) => projectMenu(event.currentTarget, one)),
    );
  return h(
    "nav.projects",
    { "aria-label": "Projects" },
    h("h2", null, "Projects", iconButton("plus", "Add a project", addProject)),
    known.length ? known.map(project) : h("p.hint", null, "Folders that you work in."),
  );
}

function toggleDrawer() {
  drawerOpenAt = drawerOpenAt === location.hash ? null : location.hash;
  redraw();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", dataset.theme);
}

addEventListener("hashchange", () => (drawerOpenAt = null));
