// Landing a goal: asking, its progress, and what came of it. A refusal offers its fixes as buttons.

import { ask } from "../dialogs.js";
import { h } from "../dom.js";
import { duration, nameOf, number, plural, total, visible } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { sendBack, written } from "../review/comments.js";
import { href } from "../route.js";
import { call } from "../socket.js";
import { redraw, refreshAll } from "../store.js";
import { button, dot } from "./parts.js";
import { drop } from "./task-actions.js";

// By goal: true while this page waits for a landing, and a refusal that came before one began.
const asked = new Map();
const dismissed = new Set();
let tick;

const isLanding = (goal) => asked.get(goal.id) === true || goal.landing?.state === "running";

/** The last landing, if it was refused for something that is still so. */
export const refusalOf = ({ landing }) =>
  landing?.ok === false && !dismissed.has(landing.startedAt) && landing;

export function landButton(goal, name) {
  return h(
    "button.button",
    {
      key: "land",
      class: goal.state === "ready" && "primary",
      "aria-keyshortcuts": "Shift+L",
      // A button that is `disabled` loses the focus.
      "aria-disabled": isLanding(goal),
      onclick: () => (isLanding(goal) ? null : confirm(goal, name)),
    },
    isLanding(goal) ? "Landing…" : "Land",
  );
}

async function confirm(goal, name) {
  const left = total(goal.counts) - goal.counts.done - goal.dropped;
  const unsent = written(goal.id).length;
  const given = await ask({
    title: `Land ${name}`,
    body: [
      h(
        "p",
        null,
        `This lands ${plural(goal.ready.commits, "commit")}. The branch moves only if the checks pass on the result.`,
      ),
      left > 0 && h("p", null, `${plural(left, "task")} ${left === 1 ? "is" : "are"} not done.`),
      unsent > 0 && h("p.refusal", null, `You have not sent ${plural(unsent, "comment")} back.`),
    ],
    fields: [{ name: "into", label: "Branch", value: goal.baseBranch, required: true }],
    confirm: "Land",
  });
  if (given) land(goal, given);
}

async function land({ id, doneStamp, landing }, how) {
  if (landing) dismissed.add(landing.startedAt);
  redraw(asked.set(id, true));
  document.querySelector("main").scrollTo(0, 0);
  const replied = call("land_reviewed", { ...how, goalId: id, doneStamp });
  refreshAll();
  const reply = await replied;
  // The server keeps the result of a landing that began.
  if (reply.goalId) asked.delete(id);
  else asked.set(id, reply);
  redraw();
  refreshAll();
}

export function landingNotice(goal) {
  if (isLanding(goal)) return progress(goal);
  const landing = asked.get(goal.id) ?? goal.landing;
  if (!landing) return goal.landingError && goal.ready.commits > 0 && earlierRefusal(goal);
  if (dismissed.has(landing.startedAt)) return null;
  const dismiss = () => {
    if (goal.landing) dismissed.add(goal.landing.startedAt);
    redraw(asked.delete(goal.id));
  };
  const [tone, title, ...body] = outcome(goal, landing);
  return notice(tone, title, body, iconButton("close", "Dismiss", dismiss));
}

const notice = (tone, title, body, corner) =>
  h(
    "section.notice.landing",
    { "data-tone": tone, role: "status", "aria-label": "Landing" },
    h(".line", null, h("strong.grow", null, title), corner),
    body,
  );

function progress({ landing }) {
  const { steps = [], startedAt } = landing?.state === "running" ? landing : {};
  const step = (text, at, all) =>
    h(
      "li.line",
      null,
      at === all.length - 1 ? dot(["Running", "running"]) : icon("check"),
      h("code.grow", null, text),
    );
  clearTimeout(tick);
  tick = setTimeout(redraw, 1000);
  return notice(
    "running",
    "Landing…",
    h("ol.steps", null, ["replaying the commits", ...steps].map(step)),
    startedAt && h("small", { "aria-hidden": true }, duration(Date.now() - startedAt)),
  );
}

const earlierRefusal = ({ landingError }) =>
  notice("attention", "The last landing was refused", [
    h("p", null, "Land again to see whether that still holds, and to choose a fix."),
    h("details", null, h("summary", null, "What it said"), h("p", null, landingError)),
  ]);

/** A tone, a title, and what comes under it. */
function outcome(goal, landing) {
  const { state, branch, tasks, verified, acceptedRed, commit, notLanded = [], warnings = [] } = landing;
  const notes = [
    notLanded.length > 0 &&
      h(
        "details",
        { open: notLanded.length <= 3 },
        h("summary", null, `${plural(notLanded.length, "task")} left out`),
        notLanded.map((task) => h("p", null, taskLink(task), `: ${task.reason}`)),
      ),
    warnings.map((warning) => h("p", null, warning)),
  ];
  if (state === "up-to-date") return ["done", `${branch} has all that can land now`, notes];
  if (state === "repairing") return repairing(goal, landing);
  if (landing.lost) return ["attention", "It may have landed", h("p", null, landing.error)];
  if (state !== "landed") return ["failed", "Nothing landed", refusal(goal, landing), notes];
  const passed = verified ? "The checks passed." : "No check was run.";
  const checks = acceptedRed ? `These fail as they do on the base: ${acceptedRed.join(", ")}.` : passed;
  const text = `${plural(tasks.length, "task")} landed, as ${commit.slice(0, 8)}. ${checks}`;
  return ["done", `Landed on ${branch}`, h("p", null, text), notes];
}

const taskLink = (task, tab) => h("a.link", { href: href("task", { id: task.id, tab }) }, nameOf(task));

function repairing(goal, { culprits = [] }) {
  const names = culprits.map((task, at) => [at > 0 && ", ", taskLink(task, goal.settled && "diff")]);
  const { done } = goal.counts;
  const count = `${number(done)} of ${plural(total(goal.counts) - goal.dropped, "task")} done.`;
  if (goal.settled)
    return [
      "accent",
      "The workers have finished",
      h("p", null, `${count} Look at `, names.length ? names : "what changed", ", and land again."),
    ];
  return culprits.length
    ? ["running", "Repairing…", h("p", null, "Sent back for repair: ", names, `. ${count}`)]
    : [
        "running",
        "Nothing was sent back for repair",
        h("p", null, `The goal's other tasks have to finish first. ${count}`),
      ];
}

function refusal(goal, landing) {
  const { problem, error, output, culprits = [], fixes = [] } = landing;
  const { into, skip, acceptRed, newBranch } = landing.asked ?? {};
  const again = (label, more, kind) => {
    const how = { into, skip, acceptRed, newBranch, ...more };
    return h(
      "button.button",
      { class: kind, "data-acts": JSON.stringify(how), onclick: () => land(goal, how) },
      label,
    );
  };
  const culprit = (task) =>
    h(
      "li.line",
      { key: task.id },
      h("span.grow", null, taskLink(task), h("code.after", null, visible(task.paths.join(", ")))),
      button("Send back", () => sendBack(goal.id, task), "small"),
      button("Drop", () => drop({ ...task, goalId: goal.id }), "small"),
    );
  return [
    h("p", null, problem ?? error),
    culprits.length > 0 && h("ul.culprits", null, culprits.map(culprit)),
    output && h("pre.text", { tabindex: 0 }, output),
    h(
      ".actions",
      null,
      fixes.includes("repair") && again("Repair", { repair: true, skip: null }, "primary"),
      fixes.includes("accept-red") && again("Accept those failures and land", { acceptRed: true }),
      fixes.includes("new-branch") && again(`Make the branch ${into} and land`, { newBranch: true }),
      fixes.includes("skip") &&
        again("Land the rest", { skip: [...(skip ?? []), ...culprits.map((task) => task.id)] }),
      landing.goalId && again("Try again"),
    ),
  ];
}
