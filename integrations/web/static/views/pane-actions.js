// What a person can do to panes, tabs and projects.

import { ask, menu, toast } from "../dialogs.js";
import { go } from "../route.js";
import { whenDrawn } from "../shortcuts.js";
import { call, send } from "../socket.js";
import { act } from "../store.js";
import { typeAhead } from "../terminal/input.js";

const tabsOf = ({ windows = [] }) =>
  windows.flatMap(({ windowId, tabs }) => tabs.map((tab) => ({ ...tab, windowId })));
const allTabs = async () => tabsOf(await call("get_workspace"));
const nameField = (name, value) => ({ name, label: "Name", value, required: true, maxlength: 80 });

/** `name` is a pane's id, or that of a task which runs in one. */
export async function showPaneOf(name) {
  (await frameOf(name))?.focus();
}

async function frameOf(name) {
  const { ok, paneId, code, error } = await call("find_pane", { name });
  if (!ok)
    toast(code === "not-found" ? "It is not running in a pane. A task's output is under Log." : error, true);
  if (!ok || !(await act("focus_pane", { paneId })).ok) return;
  const tab = (await allTabs()).find(({ panes }) => panes.some((pane) => pane.paneId === paneId));
  go("workspace", { window: tab?.windowId });
  return whenDrawn(paneId, 30000);
}

export async function newPane(place, inNewTab = false) {
  const given = await ask({
    title: inNewTab ? "New tab" : "New pane",
    fields: [
      { name: "command", label: "Command", placeholder: "Your shell", spellcheck: "false" },
      { name: "label", label: "Name (optional)", maxlength: 80 },
    ],
    confirm: "Open",
  });
  if (!given) return;
  const pane = Object.fromEntries(Object.entries(given).filter(([, value]) => value));
  const passOn = typeAhead();
  const opened = await act("open_pane", { ...pane, ...place });
  if (opened.ok && inNewTab) await act("move_pane", { paneId: opened.paneId, newTab: {} });
  passOn(opened.ok && (await frameOf(opened.paneId))?.querySelector(".keyboard"));
}

export const zoom = (pane, tab) =>
  act("zoom_pane", { paneId: pane.paneId, zoomed: tab.zoomedPaneId !== pane.paneId });
export const takeOver = ({ paneId }) => act("set_manual", { paneId, manual: true });

export function handBack({ paneId }) {
  // First, since leaving the field types what an input method holds, and that would take the pane again.
  document.getElementById(paneId)?.focus();
  send({ type: "handBack", paneId });
  act("set_manual", { paneId, manual: false });
}

export async function rename({ paneId, label, subtitle }) {
  const fields = [nameField("label", label), { name: "subtitle", label: "Subtitle", value: subtitle }];
  const given = await ask({ title: "Rename the pane", fields, confirm: "Rename" });
  if (given) act("rename_pane", { paneId, ...given });
}

export async function move({ paneId, label }, tab) {
  const others = (await allTabs()).filter(({ tabId }) => tabId !== tab.tabId);
  const options = [
    ...others.map((one) => [one.tabId, `${one.title} (window ${one.windowId})`]),
    ["", "A new tab"],
  ];
  const given = await ask({
    title: `Move ${label}`,
    fields: [{ name: "tabId", label: "To", options }],
    confirm: "Move",
  });
  if (given) act("move_pane", { paneId, ...(given.tabId ? given : { newTab: {} }) });
}

export async function close({ paneId, label, status }) {
  const body =
    status === "exited" ? "Its program has ended." : "Its processes end. A worker saves its work first.";
  if (await ask({ title: `Close ${label}?`, body, confirm: "Close the pane", danger: true }))
    act("close_pane", { paneId });
}

export function tabMenu(anchor, { tabId, title }) {
  const renameTab = async () => {
    const given = await ask({
      title: "Rename the tab",
      fields: [nameField("title", title)],
      confirm: "Rename",
    });
    if (given) act("rename_tab", { tabId, ...given });
  };
  const closeTab = async () => {
    const body = "Every pane in it ends. Workers save their work first.";
    if (await ask({ title: `Close ${title}?`, body, confirm: "Close the tab", danger: true }))
      act("close_tab", { tabId });
  };
  menu(anchor, title, [
    { label: "Rename the tab", run: renameTab },
    { label: "Close the tab", run: closeTab, danger: true },
  ]);
}

export async function addProject() {
  const fields = [{ name: "dir", label: "Folder", placeholder: "~/code/app", required: true }];
  const given = await ask({ title: "Add a project", fields, confirm: "Add" });
  if (given) act("add_project", given);
}

/** Shows a pane that is in the project's folder, or opens the first. */
export async function openProject(project) {
  const there = (await allTabs()).flatMap((tab) => tab.panes).find((pane) => pane.cwd === project.path);
  if (there) showPaneOf(there.paneId);
  else newPane({ project: project.id, projectTab: true });
}

export function projectMenu(anchor, { id, name }) {
  const renameProject = async () => {
    const given = await ask({
      title: "Rename the project",
      fields: [nameField("name", name)],
      confirm: "Rename",
    });
    if (given) act("rename_project", { id, ...given });
  };
  menu(anchor, name, [
    { label: "New pane here", run: () => newPane({ project: id, projectTab: true }) },
    { label: "Rename", run: renameProject },
    { label: "Remove from the list", run: () => act("remove_project", { id }), danger: true },
  ]);
}
