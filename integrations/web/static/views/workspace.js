// Windows, their tabs, and the active tab's panes.

import { h } from "../dom.js";
import { colour, nameOf } from "../format.js";
import { iconButton } from "../icons.js";
import { go } from "../route.js";
import { act, query } from "../store.js";
import { newPane, tabMenu } from "./pane-actions.js";
import { paneFrame } from "./pane.js";
import { activityOf, button, dot, empty, loaded, page, taskIn } from "./parts.js";

export function workspaceView(here) {
  return loaded(query("get_workspace"), ({ windows }) => {
    if (!windows.length) return page("Workspace", {}, noPanes());
    const shown = windows.find(({ windowId }) => windowId === Number(here.window)) ?? windows[0];
    const tab = shown.tabs.find(({ tabId }) => tabId === shown.activeTabId);
    const about = aboutPanes();
    return h(
      ".workspace",
      null,
      h(
        "header.toolbar",
        null,
        windows.length > 1 && windowChoice(windows, shown),
        h(
          "nav.tabs",
          { "aria-label": "Tabs" },
          shown.tabs.map((one) => tabButton(one, one === tab)),
          iconButton("plus", "New tab", () => newPane({ tabId: tab.tabId }, true)),
        ),
        layouts(tab),
        button("New pane", () => newPane({ tabId: tab.tabId }), "small"),
        iconButton("more", "Actions for the tab", ({ currentTarget }) => tabMenu(currentTarget, tab)),
      ),
      tab.panes.some((pane) => !pane.rect) &&
        h("nav.switcher", { "aria-label": "Panes" }, tab.panes.map(paneButton)),
      h(
        ".tiles",
        null,
        tab.panes.filter((pane) => pane.rect).map((pane) => paneFrame(pane, tab, about(pane.paneId))),
      ),
    );
  });
}

function noPanes() {
  return empty(
    "workspace",
    "No panes are open",
    h(
      "p",
      null,
      "A pane is a terminal that you and your agents share. Workers open their own when a plan runs.",
    ),
    button("Open a pane", () => newPane({}), "primary"),
  );
}

/** A worker's pane also shows the task that it runs, and what that reports. */
function aboutPanes() {
  const configs = query("list_pane_configs")?.configs ?? {};
  const { panes = {}, tasks = {} } = query("list_statuses") ?? {};
  return (paneId) => {
    const task = taskIn(paneId);
    return {
      config: configs[paneId],
      statuses: [...(panes[paneId] ?? []), ...(tasks[task?.id] ?? [])],
      task: task && [nameOf(task), task.title].filter(Boolean).join(": "),
    };
  };
}

function windowChoice(windows, shown) {
  return h(
    "select",
    { "aria-label": "Window", onchange: ({ target }) => go("workspace", { window: target.value }) },
    windows.map((one) =>
      h("option", { value: one.windowId, selected: one === shown }, one.title ?? `Window ${one.windowId}`),
    ),
  );
}

function tabButton(tab, isActive) {
  const isWaiting = tab.panes.some((pane) => pane.activity === "awaiting-input");
  const onclick = () => act("focus_pane", { paneId: tab.zoomedPaneId ?? tab.focusedPaneId });
  return h(
    "button.tab",
    { key: tab.tabId, "aria-current": isActive ? "true" : null, vars: { frame: colour(tab.color) }, onclick },
    h("span.grow", null, tab.title),
    h("small", null, tab.panes.length),
    tab.status === "working"
      ? dot(["Working", "running"])
      : isWaiting && dot(["Waiting for input", "attention"]),
  );
}

function paneButton(pane) {
  const onclick = () => act("focus_pane", { paneId: pane.paneId });
  return h(
    "button.chip",
    { key: pane.paneId, "aria-current": pane.rect ? "true" : null, onclick },
    dot(activityOf(pane)),
    pane.label,
  );
}

function layouts({ tabId, layout }) {
  const choose = ({ id, label }) =>
    iconButton(id, `Layout: ${label}`, () => act("set_layout", { tabId, layout: id }), {
      "aria-pressed": id === layout,
    });
  return h(
    ".layouts",
    { role: "group", "aria-label": "Layout" },
    query("list_layouts", {}, "fixed")?.layouts?.map(choose),
  );
}
