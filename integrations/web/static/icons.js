import { h } from "./dom.js";

const FRAME = "M3.5 4h13a1 1 0 0 1 1 1v10a1 1 0 0 1-1 1h-13a1 1 0 0 1-1-1V5a1 1 0 0 1 1-1z";
const SHEET = "M5 2.5h6.5l4 4v11H5z";
const RING = "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15z";
const PATHS = {
  work: "M2.5 11 5 4h10l2.5 7v5h-15zM2.5 11H7l1 2h4l1-2h4.5",
  workspace: `${FRAME}M6 8l2.5 2L6 12M10.5 12.5H14`,
  tasks: "M7.5 5.5h9M7.5 10h9M7.5 14.5h9M3.5 5.5h.5M3.5 10h.5M3.5 14.5h.5",
  org: "M7.5 3h5v4h-5zM2.5 13h5v4h-5zM12.5 13h5v4h-5zM10 7v3M5 13v-3h10v3",
  auto: `${FRAME}M7.5 13 10 7l2.5 6M8.5 11.3h3`,
  single: FRAME,
  columns: `${FRAME}M7.5 4v12M12.5 4v12`,
  rows: `${FRAME}M2.5 8h15M2.5 12h15`,
  grid: `${FRAME}M10 4v12M2.5 10h15`,
  "main-stack": `${FRAME}M11.5 4v12M11.5 10h6`,
  plus: "M10 4.5v11M4.5 10h11",
  more: "M4.5 9.6v.8M10 9.6v.8M15.5 9.6v.8",
  zoom: "M12 4h4v4M16 4l-4.5 4.5M8 16H4v-4M4 16l4.5-4.5",
  unzoom: "M15.5 8.5h-4v-4M11.5 8.5 16 4M4.5 11.5h4v4M8.5 11.5 4 16",
  done: `${RING}M6.8 10.2 9 12.4l4.2-4.6`,
  theme: `${RING}M10 2.5v15M10 7l4-3M10 11l6.5-4.7M10 15l7.3-5.3`,
  keys: `${FRAME}M6 8h.1M10 8h.1M14 8h.1M7 12.5h6`,
  link: "M8.5 5H4v11h11v-4.5M11.5 3.5h5v5M16.5 3.5 9 11",
  person: "M10 3.5a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM4 16.5c.5-3 3-4 6-4s5.5 1 6 4",
  up: "M6 12l4-4 4 4",
  down: "M6 8l4 4 4-4",
  check: "M5 10.5l3.3 3.3L15 6.5",
  close: "M5.5 5.5l9 9M14.5 5.5l-9 9",
  list: `${FRAME}M8 4v12`,
  folder: "M2.5 5h5l1.5 2h8.5v9h-15z",
  added: `${SHEET}M10.2 8.5v5M7.7 11h5`,
  deleted: `${SHEET}M7.7 11h5`,
  renamed: `${SHEET}M7.5 11h5M10.7 9l2 2-2 2`,
  edited: `${SHEET}M10.2 7.5v4M8.2 9.5h4M8.2 14h4`,
  message: "M3.5 4.5h13v9h-7l-3.5 3v-3H3.5z",
  lock: "M5 9h10v8H5zM7 9V6a3 3 0 0 1 6 0v3",
};

export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 20 20", "aria-hidden": true, class: `icon-${name}` },
    h("path", { d: PATHS[name] }),
  );
}

export function iconButton(name, label, onclick, props = {}) {
  return h("button.icon-button", { "aria-label": label, title: label, onclick, ...props }, icon(name));
}
