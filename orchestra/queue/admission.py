"""A worker's claim. An agent starts only within its budgets, on an account that works, and below max_agents.

A task that may not start is set aside when its turn comes, so later claims do not have to read it again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import func, null, select, update

from orchestra.queue import (
    accounts,
    budget_scopes,
    budgets,
    claiming,
    expiry,
    finished,
    graph,
    history,
    holds,
    leases,
    merge_queue,
    queries,
    reservations,
    retry_limits,
)
from orchestra.queue.accounts import Account, Cooldown
from orchestra.queue.finished import Finished
from orchestra.queue.reservations import Funds, Holder
from orchestra.queue.task import Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IN_QUEUE, IS_HELD, IS_READY, IS_TIMED, attempts, state_is, tasks
from orchestra.store.sql import constant, number, text

# In one transaction, so that other writers get their turn.
_MOST_SET_ASIDE = 200
_MOST_RECONSIDERED = 10
# Nothing announces that a lease has expired and freed its share, so a task that waits for one polls.
_SHARE_WAIT_MS = 1000


@dataclass(frozen=True, slots=True)
class Offer:
    """What a worker would run an agent's task with. Its accounts are in order of preference."""

    accounts: Sequence[Account]
    max_agents: int | None = None
    worker_token: str | None = None
    # In dollars, by agent, of a run that is paid for as a whole.
    prices: Mapping[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Grant:
    """The account that an agent's run uses, and the budget scopes that pay for it."""

    account: Account
    payers: Sequence[str]
    # The accounts of the task's other agents.
    others: Sequence[Account] = ()


@dataclass(frozen=True, slots=True)
class Start:
    grant: Grant
    funds: Funds
    price: float | None


@dataclass(frozen=True, slots=True)
class Wait:
    # None if it only waits for other runs to return their shares.
    held_by: str | None
    # None waits for a person.
    until_ms: int | None


_IS_OPEN = ~graph.is_paused(text("queue_name"))
_NEXT = (
    queries.selecting(IN_QUEUE, IS_READY, _IS_OPEN)
    .order_by(None)
    .order_by(*graph.READY_ORDER)
    .limit(constant(1))
    .with_for_update(skip_locked=True, of=tasks)
)
_SET_ASIDE_EARLIER = (
    queries.selecting(IN_QUEUE, IS_HELD, tasks.c.held_by.is_not(None), state_is("queued"))
    .where(tasks.c.paused == constant(0), tasks.c.blockers == constant(0))
    .limit(constant(_MOST_RECONSIDERED))
    .with_for_update(skip_locked=True, of=tasks)
)
_DELAY = update(tasks).where(tasks.c.seq == number("seq")).values(due_at=number("until"))
_IS_PAUSED = select(~_IS_OPEN)
_CLAIM = claiming.transition((tasks.c.seq == number("seq")) & state_is("queued"), hold=null(), held_by=null())
_AGENTS_RUNNING = select(func.count()).where(
    IS_TIMED,
    expiry.IS_LEASED,
    attempts.c.task == tasks.c.seq,
    attempts.c.number == tasks.c.claims,
    attempts.c.agent.is_not(None),
    attempts.c.host == text("machine"),
)


def claim(
    tx: Transaction, queue: str, worker: str, lease_ms: int | None, offer_for: Callable[[Task], Offer | None]
) -> tuple[Task, Grant | None] | None:
    """The next task that may start. `offer_for` gives None for one that no agent runs."""

    def take(task: Task, start: Start | None, work: Finished | None) -> tuple[Task, Grant | None]:
        (claimed,) = claiming.take(tx, _CLAIM, seq=task.seq, worker=worker, lease=lease_ms)
        if work and work.repair:
            lease = leases.Lease(claimed.seq, claimed.fencing_token or 0)
            merge_queue.enter(tx, claimed, lease, merge_queue.Stage.REPAIRING, work.paths)
        if start:
            reservations.reserve(tx, Holder.of(claimed), start.funds, start.price)
            account = start.grant.account
            history.note(
                tx,
                task.seq,
                claimed.claims,
                host=account.host,
                agent=account.agent,
                account=account.folder or None,
            )
        return claimed, start.grant if start else None

    expiry.sweep(tx, queue)
    if tx.value(_IS_PAUSED, queue_name=queue):
        return None
    for _ in range(_MOST_SET_ASIDE):
        task = next(iter(queries.load(tx, _NEXT, queue_name=queue)), None)
        if task is None:
            break
        work = _finished_work(tx, task)
        if work and (until := finished.waits_until(tx, task, work)):
            holds.set_aside(tx, task, f"{holds.REPAIR}{task.goal_id}", until)
            continue
        # Finished work needs no agent, and so no budget.
        if (work and not work.repair) or (offer := offer_for(task)) is None:
            return take(task, None, work)
        if isinstance(decision := decide(tx, task, offer), Start):
            return take(task, decision, work) if _is_below_max_agents(tx, offer) else None
        if decision.held_by:
            holds.set_aside(tx, task, decision.held_by, decision.until_ms)
        else:
            tx.run(_DELAY, seq=task.seq, until=decision.until_ms)
    else:
        return None
    # Another worker set these aside, and this one may have other accounts or another token.
    for task in queries.load(tx, _SET_ASIDE_EARLIER, queue_name=queue):
        work = _finished_work(tx, task)
        if work and (not work.repair or finished.waits_until(tx, task, work)):
            continue
        if (offer := offer_for(task)) and isinstance(decision := decide(tx, task, offer), Start):
            return take(task, decision, work) if _is_below_max_agents(tx, offer) else None
    return None


def _finished_work(tx: Transaction, task: Task) -> Finished | None:
    return finished.get(tx, task.seq) if task.claims and task.goal_id else None


def decide(tx: Transaction, task: Task, offer: Offer) -> Start | Wait:
    scopes = budget_scopes.of_task(tx, task, offer.worker_token)
    funds = reservations.funds(tx, scopes)
    # A crash may be this task's doing, so it moves the agent back for this task alone.
    crashed = retry_limits.crashed(tx, task.seq) if task.claims and offer.accounts[1:] else []
    account = accounts.choose(tx, sorted(offer.accounts, key=lambda one: crashed.count(one.agent)))
    price = offer.prices.get((account.account if isinstance(account, Cooldown) else account).agent)
    if low := funds.too_low(price):
        is_over_limit = price and low.limit_usd is not None and price > low.limit_usd
        midnight_helps = budgets.is_daily(low.scope) and not is_over_limit
        return Wait(low.scope, budgets.next_day_ms(tx) if midnight_helps else None)
    if isinstance(account, Cooldown):
        return Wait(Waiting.COOLDOWN.value, round(account.until * 1000))
    if not funds.has_free(price):
        return Wait(None, tx.now() + _SHARE_WAIT_MS)
    others = [one for one in offer.accounts if one.agent != account.agent]
    return Start(Grant(account, scopes, others), funds, price)


def _is_below_max_agents(tx: Transaction, offer: Offer) -> bool:
    if offer.max_agents is None:
        return True
    host = offer.accounts[0].host
    tx.lock(f"agents:{host}")
    return bool(tx.value(_AGENTS_RUNNING, machine=host, **leases.holder()) < offer.max_agents)
