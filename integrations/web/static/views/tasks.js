// Every task, a page at a time.

import { h } from "../dom.js";
import { plural } from "../format.js";
import { go, href } from "../route.js";
import { query, redraw } from "../store.js";
import { command, COUNTED, empty, loaded, page, taskRow } from "./parts.js";

let shown;

export function tasksView({ queue, goalId, state, text, before }) {
  const filters = { queue, goalId, state, text };
  // The last page stays until the next has come, so that typing does not flicker.
  shown = query("page_tasks", { ...filters, before: Number(before) || null }) ?? shown;
  const queues = (query("get_status")?.queues ?? []).map((one) => [one.queue, one.queue]);
  const choice = (name, all, options) =>
    h(
      "select",
      {
        key: name,
        "aria-label": name,
        onchange: ({ target }) => go("tasks", { ...filters, [name]: target.value }),
      },
      [["", all], ...options].map(([value, label]) =>
        h("option", { value, selected: value === (filters[name] ?? "") }, label),
      ),
    );
  const oninput = ({ target }) => {
    history.replaceState(history.state, "", href("tasks", { ...filters, text: target.value }));
    redraw();
  };
  const below =
    shown?.ok && `${plural(shown.total, "task")}${goalId ? ` of the goal ${goalId}` : ""}, newest first`;
  return page(
    "Tasks",
    { below },
    h(
      ".filters",
      null,
      h("input", {
        id: "search",
        type: "search",
        value: text,
        maxlength: 200,
        placeholder: "Search by title, key or id",
        "aria-label": "Search",
        oninput,
      }),
      choice(
        "state",
        "Any state",
        Object.entries(COUNTED).map(([value, word]) => [value, word[0].toUpperCase() + word.slice(1)]),
      ),
      choice("queue", "Any queue", queues),
    ),
    loaded(shown, ({ tasks, next }) => [
      tasks.length ? h(".card.list", null, tasks.map(taskRow)) : none(Object.values(filters).some(Boolean)),
      h(
        ".actions.pager",
        null,
        before && h("a.button", { href: href("tasks", filters) }, "Newest"),
        next &&
          h(
            "a.button",
            { key: "older", href: href("tasks", { ...filters, before: next }), onclick: toTop },
            "Older",
          ),
      ),
    ]),
  );
}

// Only once the address has changed, so that Back still knows the place.
const toTop = () =>
  addEventListener("hashchange", () => document.querySelector("main").scrollTo(0, 0), { once: true });

function none(isFiltered) {
  return isFiltered
    ? empty("tasks", "No task matches", h("a.button", { href: href("tasks") }, "Show all tasks"))
    : empty(
        "tasks",
        "No tasks yet",
        h("p", null, "Run a plan, or put one task in a queue."),
        command('orchestra enqueue build "payload"'),
      );
}
