"""The shares of budgets that are reserved for runs.

A share keeps other runs from starting on the same money, and is what its run may use while the database is
away. It is renewed as the run goes. It counts only under a live lease, so no ending has to return it.
"""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import delete, func, select

from orchestra.queue import budgets, expiry, leases
from orchestra.queue.budgets import Budget
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import reservations
from orchestra.store.schema.queue import tasks
from orchestra.store.sql import NOW, among, text

# A share is the unreserved amount divided by (other runs + this), which leaves some for later runs.
_SPARE_PARTS = 4
_LEAST_USD, _LEAST_TOKENS = 0.01, 1000


class Amount(NamedTuple):
    usd: float = math.inf
    tokens: float = math.inf


@dataclass(frozen=True, slots=True)
class Holder:
    """A run under its task's lease, or one that has no lease and ends by a deadline."""

    name: str
    task: int | None = None
    fencing_token: int | None = None
    until_ms: int | None = None

    @classmethod
    def of(cls, claimed: Task) -> "Holder":
        return cls(f"lease:{claimed.fencing_token}", claimed.seq, claimed.fencing_token)

    @classmethod
    def lasting(cls, tx: Transaction, seconds: float) -> "Holder":
        return cls(f"run:{uuid.uuid4().hex}", until_ms=tx.now() + round(seconds * 1000))


@dataclass(frozen=True, slots=True)
class Funds:
    """Those of a run's budgets that have a limit, and the shares that other runs hold of each."""

    limited: Sequence[Budget]
    shares: dict[str, list[Amount]]

    @property
    def left(self) -> Amount:
        """What is not spent. It is below zero once a limit has been passed."""
        return _least([Amount(budget.usd_left, budget.tokens_left) for budget in self.limited])

    def too_low(self, price: float | None) -> Budget | None:
        """A budget that is spent, or has less left than a run's fixed price. A daily one comes last."""
        low = (budget for budget in self.limited if budget.is_spent or budget.usd_left < (price or 0))
        return min(low, key=lambda budget: budgets.is_daily(budget.scope), default=None)

    def has_free(self, price: float | None) -> bool:
        """Whether other runs have left enough unreserved for this one to start."""
        return all(min(free) > 0 and free.usd >= (price or 0) for free in map(self._free, self.limited))

    def share(self, price: float | None = None) -> Amount:
        """A run with a fixed `price` takes that."""
        found = _least([self._share_of(budget) for budget in self.limited])
        return found if price is None else found._replace(usd=price)

    def _share_of(self, budget: Budget) -> Amount:
        free, parts = self._free(budget), len(self.shares[budget.scope]) + _SPARE_PARTS
        usd = min(free.usd, max(free.usd / parts, _LEAST_USD))
        return Amount(usd, min(free.tokens, max(free.tokens / parts, _LEAST_TOKENS)))

    def _free(self, budget: Budget) -> Amount:
        held = self.shares[budget.scope]
        usd = round(budget.usd_left - sum(share.usd for share in held), 6)
        return Amount(max(usd, 0), max(budget.tokens_left - sum(share.tokens for share in held), 0))


def _least(amounts: Sequence[Amount]) -> Amount:
    return Amount(*map(min, zip(Amount(), *amounts, strict=True)))


_LEASED_TASK = (
    select(tasks.c.seq)
    .where(tasks.c.seq == reservations.c.task, tasks.c.fencing_token == reservations.c.fencing_token)
    .where(expiry.IS_LEASED)
    .correlate(reservations)
    .scalar_subquery()
)
_IS_LIVE = (func.coalesce(reservations.c.until, NOW) > NOW) | _LEASED_TASK.is_not(None)
_IS_OWN = reservations.c.holder == text("named")
_SHARES = select(*reservations.c["scope", "microdollars", "tokens"]).where(
    among(reservations.c.scope, "scopes"), ~_IS_OWN, _IS_LIVE
)
_RETURN = delete(reservations).where(_IS_OWN | ~_IS_LIVE)


def funds(tx: Transaction, scopes: Sequence[str], holder: Holder | None = None) -> Funds:
    """For a transaction that writes. If there is a limit, the answer stays true until it ends."""
    if not budgets.any_limit(tx, scopes):
        return Funds((), {})
    tx.lock("spend")
    limited = [budget for budget in budgets.read(tx, scopes) if budget.limit]
    shares: dict[str, list[Amount]] = {budget.scope: [] for budget in limited}
    own = holder.name if holder else ""
    for scope, micro, tokens in tx.rows(_SHARES, scopes=[*shares], named=own, **leases.holder()):
        shares[scope].append(Amount(budgets.to_dollars(micro) or 0, tokens))
    return Funds(limited, shares)


def reserve(tx: Transaction, holder: Holder, found: Funds, price: float | None = None) -> Amount:
    """Take a share of the funds that this transaction has read, in place of the holder's last one."""
    share = found.share(price)
    if found.limited:
        release(tx, holder)
        usd, tokens = (part if math.isfinite(part) else 0 for part in share)
        row = {"holder": holder.name, "microdollars": budgets.to_micro(usd), "tokens": int(tokens)}
        lease = {"task": holder.task, "fencing_token": holder.fencing_token, "until": holder.until_ms}
        tx.insert(reservations, *({**row, **lease, "scope": budget.scope} for budget in found.limited))
    return share


def release(tx: Transaction, holder: Holder) -> None:
    """Return a share before its lease ends. The rows of leases that have ended go with it."""
    tx.lock("spend")
    tx.run(_RETURN, named=holder.name, **leases.holder())
