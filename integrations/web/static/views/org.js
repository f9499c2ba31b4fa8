// Who reports to whom, and what they tell each other.

import { h } from "../dom.js";
import { ago, plural } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { query } from "../store.js";
import { showPaneOf } from "./pane-actions.js";
import { activityOf, badge, command, dot, empty, loaded, page, section } from "./parts.js";
import { writeTo } from "./task-actions.js";

export function orgView() {
  const mail = query("list_mail");
  return loaded(query("get_whole_chart"), ({ members, others }) => {
    if (!members.length && !mail?.messages?.length) {
      return page(
        "Organisation",
        {},
        empty(
          "org",
          "Nobody here yet",
          h(
            "p",
            null,
            "Give an agent Orchestra's tools. The panes that it opens show under it, with their messages.",
          ),
          command("claude mcp add orchestra -- orchestra mcp"),
        ),
      );
    }
    const under = Map.groupBy([...members, ...others], (one) => one.parent ?? "root");
    const you = h("li", null, h("strong.head", null, icon("person"), "You"), branch(under, "root"));
    return page(
      "Organisation",
      { below: plural(members.length, "pane") },
      h(
        ".halves",
        null,
        section(
          "Chart",
          members.length
            ? h(".card.chart", null, h("ul", null, you))
            : h("p.card.hint", null, "No pane is open."),
        ),
        section(
          "Messages",
          loaded(mail, ({ messages, names }) =>
            messages.length
              ? h(
                  ".card.list",
                  null,
                  messages.map((one) => message(one, names)),
                )
              : h("p.card.hint", null, "No messages yet."),
          ),
        ),
      ),
    );
  });
}

function branch(under, parent) {
  const item = (one) => {
    const address = one.paneId ?? one.address;
    const write =
      !one.closed &&
      iconButton("message", `Send a message to ${one.label}`, () => writeTo(address, one.label));
    return h(
      "li",
      { key: address },
      h(".line", null, one.paneId ? member(one) : other(one), write),
      branch(under, address),
    );
  };
  return under.has(parent) && h("ul", null, under.get(parent).map(item));
}

function member(one) {
  const about = [activityOf(one)[0], one.role !== one.label && one.role, one.agentType, one.task];
  return h(
    "button.member",
    { onclick: () => showPaneOf(one.paneId), title: "Show its pane" },
    dot(activityOf(one)),
    h(".grow", null, h("strong", null, one.label), h("small.block", null, about.filter(Boolean).join(" · "))),
    one.unread > 0 && badge([`${one.unread} unread`, "accent"]),
  );
}

/** A manager that has no open pane. */
function other({ label, closed }) {
  const word = closed ? "Closed" : "Not in a pane";
  return h(
    ".member",
    null,
    dot([word, "quiet"]),
    h(".grow", null, h("strong", null, label), h("small.block", null, word)),
  );
}

function message({ seq, sender, to, body, ts, acked, clipped }, names) {
  // Not `from`, which is only a label that the sender chooses.
  return h(
    ".stack",
    { key: seq },
    h(
      ".line",
      null,
      h(
        "span.grow",
        null,
        h("strong", null, names[sender]),
        h("small", null, " to "),
        h("strong", null, names[to]),
      ),
      !acked && badge(["Unread", "accent"]),
      h("small", null, ago(ts)),
    ),
    h("p.message", null, body, clipped && "…"),
  );
}
