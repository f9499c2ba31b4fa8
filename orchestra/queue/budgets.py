"""Budgets, and the spend that counts against them.

A scope is `task:<id>`, `goal:<id>`, `token:<id>`, `queue:<name>` or `day`. The last two start anew at
midnight UTC. A run is charged to every scope above it, so reading a total never adds anything up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select, update

from orchestra import events
from orchestra.errors import InvalidInput
from orchestra.queue import holds
from orchestra.store.engine import Transaction
from orchestra.store.schema.ledger import budgets, spend
from orchestra.store.schema.queue import attempts
from orchestra.store.sql import among, constant, number, text

DAY = "day"
DAY_MS = 86_400_000
MOST_DOLLARS = 10**9
MOST_TOKENS = 10**15
_MICRO = 1_000_000


@dataclass(frozen=True, slots=True)
class Limit:
    usd: float | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        if self.usd is not None and not (type(self.usd) in (int, float) and 0 <= self.usd <= MOST_DOLLARS):
            raise InvalidInput(f"A budget is from 0 to {MOST_DOLLARS:,} dollars, not {self.usd!r}.")
        if self.tokens is not None and not (type(self.tokens) is int and 0 <= self.tokens <= MOST_TOKENS):
            raise InvalidInput(f"A budget is a whole number of tokens from 0, not {self.tokens!r}.")

    def __bool__(self) -> bool:
        return self.usd is not None or self.tokens is not None


@dataclass(frozen=True, slots=True)
class Budget:
    """A scope's limits and its spend. `usd` leaves out the `unpriced_runs`, whose cost is unknown."""

    scope: str
    limit_usd: float | None = None
    limit_tokens: int | None = None
    usd: float = 0
    tokens: int = 0
    runs: int = 0
    unpriced_runs: int = 0

    @property
    def usd_left(self) -> float:
        return math.inf if self.limit_usd is None else round(self.limit_usd - self.usd, 6)

    @property
    def tokens_left(self) -> float:
        return math.inf if self.limit_tokens is None else self.limit_tokens - self.tokens

    @property
    def is_spent(self) -> bool:
        return self.usd_left <= 0 or self.tokens_left <= 0


def is_daily(scope: str) -> bool:
    return scope == DAY or scope.startswith("queue:")


def next_day_ms(tx: Transaction) -> int:
    return (tx.now() // DAY_MS + 1) * DAY_MS


_LIMITS = select(*budgets.c["scope", "microdollars", "tokens"]).where(among(budgets.c.scope, "scopes"))
_SPEND = select(*spend.c["scope", "microdollars", "tokens", "runs", "unpriced_runs"]).where(
    among(spend.c.scope, "scopes"), spend.c.day.in_([constant(0), number("today")])
)


def read(tx: Transaction, scopes: Sequence[str]) -> list[Budget]:
    limits = {scope: (to_dollars(most), tokens) for scope, most, tokens in tx.rows(_LIMITS, scopes=[*scopes])}
    spent = {row[0]: row[1:] for row in tx.rows(_SPEND, scopes=[*scopes], today=tx.now() // DAY_MS)}
    found = []
    for scope in scopes:
        micro, tokens, runs, unpriced = spent.get(scope, (0, 0, 0, 0))
        found.append(Budget(scope, *limits.get(scope, (None, None)), micro / _MICRO, tokens, runs, unpriced))
    return found


def get(tx: Transaction, scope: str) -> Budget:
    return read(tx, [scope])[0]


def limited_scopes(tx: Transaction) -> list[str]:
    return tx.values(select(budgets.c.scope).order_by(budgets.c.scope))


_PLANNED = select(budgets.c.planned).where(budgets.c.scope == text("named"))


def set_limit(tx: Transaction, scope: str, limit: Limit, planned: str | None = None) -> set[str]:
    """Replace a scope's limits. What waited for it becomes ready, and this returns the goals of that."""
    tx.lock("spend")
    planned = planned or tx.value(_PLANNED, named=scope)
    tx.run(delete(budgets).where(budgets.c.scope == scope))
    if limit or planned:
        tx.insert(budgets, {**limit_row(scope, limit), "planned": planned})
    kind, _, name = scope.partition(":")
    about = {kind: name} if kind in ("queue", "goal") else {}
    events.log(tx, "budgeted", detail=f"{scope}: {describe_limit(limit)}", **about)
    return set() if get(tx, scope).is_spent else holds.lift(tx, scope)


def amend(tx: Transaction, scope: str, limit: Limit) -> set[str]:
    """As `set_limit`, but a figure that is None stays as it is."""
    tx.lock("spend")
    now = get(tx, scope)
    usd = now.limit_usd if limit.usd is None else limit.usd
    return set_limit(tx, scope, Limit(usd, now.limit_tokens if limit.tokens is None else limit.tokens))


def set_from_plan(tx: Transaction, scope: str, limit: Limit) -> None:
    """A plan's figures apply when they are new, so a limit that was raised since then stands."""
    planned = f"{limit.usd} {limit.tokens}"
    if limit and tx.value(_PLANNED, named=scope) != planned:
        set_limit(tx, scope, limit, planned)


def limit_row(scope: str, limit: Limit) -> dict[str, str | int | None]:
    return {"scope": scope, "microdollars": to_micro(limit.usd), "tokens": limit.tokens}


_ATTEMPT = (attempts.c.task == number("seq")) & (attempts.c.number == number("attempt"))
_CHARGED = select(*attempts.c["microdollars", "tokens", "charged_on"]).where(_ATTEMPT)
_NOTE = (
    update(attempts)
    .where(_ATTEMPT)
    .values(microdollars=number("cost"), tokens=number("used"), charged_on=number("today"))
)
_ADD = (
    update(spend)
    .where(spend.c.scope == text("named"), spend.c.day == number("period"))
    .values({name: spend.c[name] + number(f"more_{name}") for name in spend.c.keys()[2:]})
    .returning(spend.c.scope)
)


def charge(
    tx: Transaction, seq: int, attempt: int, scopes: Sequence[str], usd: float | None, tokens: int | None
) -> None:
    """Record all that an agent's run has used so far. None is unknown, and a repeat adds nothing.

    It needs no lease: what a cancelled or stale attempt used was spent all the same.
    """
    tx.lock("spend")
    row = tx.row(_CHARGED, seq=seq, attempt=attempt)
    if row is None:
        return
    cost_before, tokens_before, day = row
    cost = cost_before if usd is None else to_micro(min(max(usd, 0), MOST_DOLLARS))
    tokens = tokens_before if tokens is None else min(tokens, MOST_TOKENS)
    is_new = day is None
    # A run counts on the day that it began.
    day = tx.now() // DAY_MS if is_new else day
    tx.run(_NOTE, seq=seq, attempt=attempt, cost=cost, used=tokens, today=day)
    more = {
        "microdollars": (cost or 0) - (cost_before or 0),
        "tokens": (tokens or 0) - (tokens_before or 0),
        "runs": int(is_new),
        "unpriced_runs": (cost is None) - (not is_new and cost_before is None),
    }
    for scope in scopes:
        period = day if is_daily(scope) else 0
        if not tx.row(_ADD, named=scope, period=period, **{f"more_{name}": more[name] for name in more}):
            tx.insert(spend, {"scope": scope, "day": period, **more})


def to_micro(usd: float | None) -> int | None:
    return None if usd is None else round(usd * _MICRO)


def to_dollars(micro: int | None) -> float | None:
    return None if micro is None else micro / _MICRO


def describe_limit(limit: Limit) -> str:
    parts = [f"${limit.usd:,.2f}"] if limit.usd is not None else []
    parts += [f"{limit.tokens:,} tokens"] if limit.tokens is not None else []
    return " or ".join(parts) or "no limit"
