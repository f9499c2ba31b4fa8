// Who reports to whom, and what they tell each other.

import { h } from "../dom.js";
import { ago, plural } from "../format.js";
import { icon } from "../icons.js";
import { query } from "../store.js";
import { showPaneOf } from "./pane-actions.js";
import { activityOf, badge, command, dot, empty, loaded, page, section } from "./parts.js";

export function orgView() {
  const mail = query("list_mail");
  return loaded(query("get_org_chart", { maxChars: 1000000 }), ({ members }) => {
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
    const names = new Map([["root", "You"], ...members.map((one) => [one.paneId, one.label])]);
    const known = new Set(members.map((one) => one.paneId));
    const under = Map.groupBy(members, (one) => one.parent ?? "root");
    const heads = [...under.keys()].filter((address) => !known.has(address));
    const head = (address) =>
      h(
        "li",
        { key: address },
        h("strong.head", null, icon("person"), nameIn(names, address)),
        branch(under, address),
      );
    return page(
      "Organisation",
      { below: plural(members.length, "pane") },
      h(
        ".halves",
        null,
        section(
          "Chart",
          members.length
            ? h(".card.chart", null, h("ul", null, heads.map(head)))
            : h("p.card.hint", null, "No pane is open."),
        ),
        section(
          "Messages",
          loaded(mail, ({ messages }) =>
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

const nameIn = (names, address) => names.get(address) ?? address.replace(/^(task:.{8}).*/, "$1");

function branch(under, parent) {
  const member = (one) =>
    h(
      "li",
      { key: one.paneId },
      h(
        "button.member",
        { onclick: () => showPaneOf(one.paneId), title: "Show its pane" },
        dot(activityOf(one)),
        h(
          ".grow",
          null,
          h("strong", null, one.label),
          h(
            "small.block",
            null,
            [activityOf(one)[0], one.role !== one.label && one.role, one.agentType, one.task]
              .filter(Boolean)
              .join(" · "),
          ),
        ),
        one.unread > 0 && badge([`${one.unread} unread`, "accent"]),
      ),
      branch(under, one.paneId),
    );
  return under.has(parent) && h("ul", null, under.get(parent).map(member));
}

function message({ seq, sender, to, body, ts, acked, clipped }, names) {
  // Not `from`, which is only a label that the sender chooses.
  const name = (address) => nameIn(names, address);
  return h(
    ".stack",
    { key: seq },
    h(
      ".line",
      null,
      h(
        "span.grow",
        null,
        h("strong", null, name(sender)),
        h("small", null, " to "),
        h("strong", null, name(to)),
      ),
      !acked && badge(["Unread", "accent"]),
      h("small", null, ago(ts)),
    ),
    h("p.message", null, body, clipped && "…"),
  );
}
