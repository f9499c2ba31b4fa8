// Spend against budgets.

import { ask, toast } from "../dialogs.js";
import { h } from "../dom.js";
import { dollars, duration, number, plural } from "../format.js";
import { act, query } from "../store.js";
import { call } from "../socket.js";
import { loaded, meter } from "./parts.js";

export function spend(goals) {
  return loaded(query("list_budgets"), ({ budgets, cooldowns }) =>
    h(
      ".card.list",
      null,
      budgets.map((budget) => budgetRow(budget, scopeName(budget.scope, goals))),
      cooldowns.map((one) =>
        h(
          ".stack",
          null,
          h("strong", null, one.account),
          h("small", null, `Cooling down for ${duration(one.until - Date.now())}: ${one.cause}`),
        ),
      ),
    ),
  );
}

export function budgetRow(budget, name) {
  const { usd, limitUsd, tokens, limitTokens, runs, unpricedRuns } = budget;
  const shares = [
    [usd, limitUsd],
    [tokens, limitTokens],
  ]
    .filter(([, limit]) => limit !== undefined)
    .map(([used, limit]) => (limit ? used / limit : 1));
  const share = Math.max(...shares);
  const notes = [
    plural(runs, "agent run"),
    `${number(tokens)}${limitTokens === undefined ? "" : ` of ${number(limitTokens)}`} tokens`,
    unpricedRuns && `${number(unpricedRuns)} of unknown cost`,
    budget.estimatedRuns && `${number(budget.estimatedRuns)} of estimated cost`,
  ];
  return h(
    "button.stack",
    { key: budget.scope, title: "Change this budget", onclick: () => editBudget(budget, name) },
    h(
      ".line",
      null,
      h("strong.grow", null, name),
      h(
        "span.amount",
        null,
        dollars(usd),
        h("small", null, limitUsd === undefined ? " no limit" : ` of ${dollars(limitUsd)}`),
      ),
    ),
    shares.length > 0 &&
      meter(share, share >= 1 ? "failed" : share >= 0.8 ? "attention" : "accent", `Spent of ${name}`),
    h("small", null, notes.filter(Boolean).join(" · ")),
  );
}

export async function raiseBudget(scope) {
  const reply = await call("list_budgets", { scope });
  if (reply.ok) editBudget(reply.budgets[0], scopeName(scope, []));
  else toast(reply.error, true);
}

async function editBudget({ scope, usd, limitUsd, limitTokens }, name) {
  const limit = { type: "number", min: 0, placeholder: "No limit" };
  const given = await ask({
    title: `Budget: ${name}`,
    body: `${dollars(usd)} is spent. Work that waits for this budget goes on once there is room.`,
    fields: [
      { ...limit, name: "usd", label: "Dollars", step: "any", value: limitUsd },
      { ...limit, name: "tokens", label: "Tokens", value: limitTokens },
    ],
    confirm: "Save",
  });
  const amount = (text) => (text === "" ? null : Number(text));
  if (given)
    act("set_budget", { scope, usd: amount(given.usd), tokens: amount(given.tokens), clear: true }, "Saved.");
}

function scopeName(scope, goals) {
  const [, kind, name] = scope.match(/^(\w+):?(.*)$/s);
  if (kind === "day") return "Today";
  if (kind === "queue") return `${name} today`;
  return (
    goals.find((goal) => goal.id === name)?.name ?? `${kind} ${kind === "task" ? name.slice(0, 8) : name}`
  );
}
