"""Budgets, and the spend that counts against them.

A scope is `task:<id>`, `goal:<id>`, `token:<id>`, `queue:<name>` or `day`. The last two start anew at
midnight UTC. A run is charged to every scope above it, so reading a total never adds anything up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import delete, func, select, update

from orchestra import events
from orchestra.errors import InvalidInput
from orchestra.queue import holds
from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import budgets, spend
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


class Usage(NamedTuple):
    """What a run has used. None is unknown."""

    usd: float | None = None
    tokens: int | None = None
    # The dollars were worked out from prices, and not reported by the agent.
    is_estimate: bool = False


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
    estimated_runs: int = 0

    @property
    def limit(self) -> Limit:
        return Limit(self.limit_usd, self.limit_tokens)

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


_TOTALS = spend.c.keys()[2:]
_LIMITS = select(*budgets.c["scope", "microdollars", "tokens"]).where(among(budgets.c.scope, "scopes"))
_SPEND = select(spend.c.scope, *(func.coalesce(spend.c[name], constant(0)) for name in _TOTALS)).where(
    among(spend.c.scope, "scopes"), spend.c.day.in_([constant(0), number("today")])
)


def read(tx: Transaction, scopes: Sequence[str]) -> list[Budget]:
    limits = {scope: (to_dollars(most), tokens) for scope, most, tokens in tx.rows(_LIMITS, scopes=[*scopes])}
    spent = {row[0]: row[1:] for row in tx.rows(_SPEND, scopes=[*scopes], today=today(tx))}
    found = []
    for scope in scopes:
        micro, *counts = spent.get(scope, (0,))
        limit_usd, limit_tokens = limits.get(scope, (None, None))
        found.append(Budget(scope, limit_usd, limit_tokens, micro / _MICRO, *counts))
    return found


def get(tx: Transaction, scope: str) -> Budget:
    return read(tx, [scope])[0]


def any_limit(tx: Transaction, scopes: Sequence[str]) -> bool:
    return any(row[1:] != (None, None) for row in tx.rows(_LIMITS, scopes=[*scopes]))


def any_dollar_limit(tx: Transaction, scopes: Sequence[str]) -> bool:
    return any(micro is not None for _, micro, _ in tx.rows(_LIMITS, scopes=[*scopes]))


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


def set_from_plan(tx: Transaction, scope: str, limit: Limit, given_usd: float | None = None) -> None:
    """Apply a plan's figures, and `--budget` over them, if they are new. So a repeat undoes no raise."""
    last_planned, _, last_given = (tx.value(_PLANNED, named=scope) or "").partition(";")
    planned = f"{limit.usd} {limit.tokens}" if limit else last_planned
    if planned != last_planned:
        set_limit(tx, scope, limit, planned)
    if given_usd is not None:
        tx.lock("spend")
        now, given = get(tx, scope), str(float(given_usd))
        if (planned, given) != (last_planned, last_given) or now.limit_usd is None:
            set_limit(tx, scope, Limit(given_usd, now.limit_tokens), f"{planned};{given}")


def limit_row(scope: str, limit: Limit) -> dict[str, str | int | None]:
    return {"scope": scope, "microdollars": to_micro(limit.usd), "tokens": limit.tokens}


_ATTEMPT = (attempts.c.task == number("seq")) & (attempts.c.number == number("attempt"))
_CHARGED = select(*attempts.c["microdollars", "tokens", "is_estimate", "charged_on"]).where(_ATTEMPT)
_NOTE = (
    update(attempts)
    .where(_ATTEMPT)
    .values(
        microdollars=number("cost"),
        tokens=number("used"),
        is_estimate=number("estimate"),
        charged_on=number("today"),
    )
)
_ADD_TO_ATTEMPT = (
    update(attempts)
    .where(_ATTEMPT, attempts.c.microdollars.is_not(None))
    .values(
        microdollars=attempts.c.microdollars + number("cost"),
        is_estimate=func.coalesce(number("estimate"), attempts.c.is_estimate),
    )
)
_ADD = (
    update(spend)
    .where(spend.c.scope == text("named"), spend.c.day == number("period"))
    .values({name: func.coalesce(spend.c[name], constant(0)) + number(f"more_{name}") for name in _TOTALS})
    .returning(spend.c.scope)
)


def today(tx: Transaction) -> int:
    return tx.now() // DAY_MS


def charge(
    tx: Transaction,
    seq: int,
    attempt: int,
    scopes: Sequence[str],
    usd: float | None,
    tokens: int | None,
    is_estimate: bool = False,
) -> None:
    """Record all that an attempt's agent has used so far. None is unknown, and a repeat adds nothing.

    It needs no lease: what a cancelled or stale attempt used was spent all the same.
    """
    tx.lock("spend")
    row = tx.row(_CHARGED, seq=seq, attempt=attempt)
    if row is None:
        return
    before, first_day = Usage(to_dollars(row[0]), row[1], bool(row[2])), row[3]
    now = Usage(
        before.usd if usd is None else usd,
        before.tokens if tokens is None else tokens,
        before.is_estimate if usd is None else is_estimate,
    )
    day = today(tx) if first_day is None else first_day
    totals = _totals(now)
    cost = None if now.usd is None else totals["microdollars"]
    used = None if now.tokens is None else totals["tokens"]
    tx.run(_NOTE, seq=seq, attempt=attempt, cost=cost, used=used, estimate=int(now.is_estimate), today=day)
    add(tx, scopes, None if first_day is None else before, now, day)


def add(tx: Transaction, scopes: Sequence[str], before: Usage | None, now: Usage, first_day: int) -> None:
    """Add the difference to each scope. `before` is None for a run that has just begun."""
    tx.lock("spend")
    old, day = _totals(before), today(tx)
    more = {name: total - old[name] for name, total in _totals(now).items()}
    # Use counts on the day that it happens. The run itself, and a correction, count on the day that it began.
    used = {name: max(more[name], 0) if name in ("microdollars", "tokens") else 0 for name in more}
    for scope in scopes:
        if is_daily(scope) and day != first_day:
            _add(tx, scope, day, used)
            _add(tx, scope, first_day, {name: more[name] - used[name] for name in more})
        else:
            _add(tx, scope, day if is_daily(scope) else 0, more)
    if more["microdollars"] < 0:
        # The estimate was too high, so what it held back may start after all.
        for budget in read(tx, scopes):
            if budget.limit and not budget.is_spent:
                holds.lift(tx, budget.scope)


def add_to_attempt(tx: Transaction, seq: int, attempt: int, before: Usage | None, now: Usage) -> None:
    """Show a review's cost in the receipt of the attempt that it read. An unknown cost stays unknown."""
    cost = _totals(now)["microdollars"] - _totals(before)["microdollars"]
    tx.run(_ADD_TO_ATTEMPT, seq=seq, attempt=attempt, cost=cost, estimate=int(now.is_estimate) or None)


def _totals(usage: Usage | None) -> dict[str, int]:
    if usage is None:
        return dict.fromkeys(_TOTALS, 0)
    return {
        "microdollars": to_micro(min(max(usage.usd or 0, 0), MOST_DOLLARS)) or 0,
        "tokens": min(usage.tokens or 0, MOST_TOKENS),
        "runs": 1,
        "unpriced_runs": int(usage.usd is None),
        "estimated_runs": int(usage.usd is not None and usage.is_estimate),
    }


def _add(tx: Transaction, scope: str, period: int, more: dict[str, int]) -> None:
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
