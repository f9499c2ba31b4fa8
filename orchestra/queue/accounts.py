"""Agents' accounts that cannot work for a while. An account is a folder, and "" the agent's usual login."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select

from orchestra import events
from orchestra.queue import holds
from orchestra.queue.task import Outcome, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import cooldowns
from orchestra.store.sql import NOW

# In seconds, where the agent names no reset.
COOLS_FOR = dict.fromkeys(
    (Outcome.USAGE_LIMIT, Outcome.NO_LOGIN, Outcome.NO_CREDIT, Outcome.NO_NETWORK), 300.0
)
# These end by themselves. Nobody knows when a person logs in or pays.
_PASSING = (Outcome.USAGE_LIMIT, Outcome.NO_NETWORK)
_LONGEST_MS = 32 * 86_400_000


@dataclass(frozen=True, slots=True)
class Account:
    host: str
    agent: str
    folder: str = ""

    def __str__(self) -> str:
        return f"{self.agent} ({self.folder})" if self.folder else self.agent


@dataclass(frozen=True, slots=True)
class Cooldown:
    account: Account
    cause: str
    until: float


def cool(tx: Transaction, account: Account, cause: Outcome, resets_at: float | None = None) -> None:
    tx.lock("cooldowns")
    now = tx.now()
    until = round(min((resets_at or 0) * 1000, now + _LONGEST_MS))
    # A reset that has passed would send the task straight back to the same refusal.
    until = until if until > now else now + round(COOLS_FOR[cause] * 1000)
    key = {"host": account.host, "agent": account.agent, "account": account.folder}
    tx.run(delete(cooldowns).where(*(cooldowns.c[name] == value for name, value in key.items())))
    tx.insert(cooldowns, {**key, "cause": cause.value, "until": until})
    events.log(tx, "cooled", detail=f"{account}: {cause}")


def set_back(
    tx: Transaction, account: Account, others: Sequence[Account], cause: Outcome, resets_at: float | None
) -> bool:
    """Cool an account that could not work. True if an account of another agent can, now or later."""
    if cause != Outcome.NO_NETWORK or others:  # With no other agent to turn to, an outage is waited out.
        cool(tx, account, cause, resets_at)
    # When all are down, each try must count.
    hopeful = (Outcome.USAGE_LIMIT,) if cause == Outcome.NO_NETWORK else _PASSING
    unable = {one.account for one in cooling(tx) if one.cause not in hopeful}
    return any(one not in unable for one in others)


_COOLING = select(cooldowns).where(cooldowns.c.until > NOW).order_by(cooldowns.c.until)


def cooling(tx: Transaction) -> list[Cooldown]:
    """The first to end comes first."""
    return [Cooldown(Account(*row[:3]), row[3], row[4] / 1000) for row in tx.rows(_COOLING)]


def forget_cooldowns(tx: Transaction) -> None:
    """An account that is still at its limit cools again at its next run."""
    tx.lock("cooldowns")
    tx.run(delete(cooldowns))
    holds.lift(tx, Waiting.COOLDOWN.value)


def choose(tx: Transaction, accounts: Sequence[Account]) -> Account | Cooldown:
    """The first account that can work, or else the cool-down to wait for."""
    out = {one.account: one for one in cooling(tx) if one.account in accounts}
    for account in accounts:
        if account not in out:
            return account
    if any(one.cause == Outcome.USAGE_LIMIT for one in out.values()):
        return next(one for one in out.values() if one.cause in _PASSING)
    # With no reset to wait for, the one that failed longest ago is tried again, an outage before a login.
    return min(out.values(), key=lambda one: one.cause not in _PASSING).account
