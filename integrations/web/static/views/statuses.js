// What a pane or a task says about itself.

import { copy } from "../dialogs.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { meter } from "./parts.js";

export function statusStrip(statuses) {
  return statuses.length > 0 && h(".statuses", null, statuses.map(status));
}

function status({ key, text, percent }) {
  if (key === "note") return h("p.note", { title: text }, text);
  if (key === "deliverable") {
    const label = [icon("link"), h("span.grow", null, text.replace(/^https?:\/\//, ""))];
    return /^https?:\/\//.test(text)
      ? h("a.chip.deliverable", { href: text, target: "_blank", rel: "noreferrer", title: text }, label)
      : h("button.chip.deliverable", { onclick: () => copy(text), title: `Copy ${text}` }, label);
  }
  return h(
    "span.chip",
    { title: text },
    key !== "progress" && h("span.key", null, key),
    percent !== undefined && [meter(percent / 100, "running", key), `${percent}%`],
    text && h("span.grow", null, text),
  );
}
