"""Ending the delays that have run out, and the leases whose holders are gone."""

from typing import Any

from sqlalchemy import case, func, null, select, update

from orchestra.queue import graph, leases
from orchestra.queue.leases import Lease
from orchestra.queue.task import Outcome
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import finished_work
from orchestra.store.schema.queue import IN_QUEUE, IS_TIMED, attempts, state_is, tasks
from orchestra.store.sql import NOW, Transition, constant, number, text

# Below this, the two clocks were merely read a moment apart.
_SHORTEST_SLEEP_MS = 250

IS_DUE = IN_QUEUE & (tasks.c.due_at <= NOW)
_IS_SPENT = tasks.c.attempts >= tasks.c.max_attempts


def _due_and(state: str, *conditions: Any) -> Any:
    due = select(tasks.c.seq).where(IS_TIMED, IS_DUE, state_is(state), *conditions).order_by(tasks.c.due_at)
    return tasks.c.seq.in_(due.with_for_update(skip_locked=True).correlate(None))


def _expiry(where: Any) -> Transition:
    return leases.ending(
        "expired",
        where,
        state=case((_IS_SPENT, constant("dead")), else_=constant("queued")),
        error=case((_IS_SPENT, text("reason")), else_=tasks.c.error),
        available_at=NOW,
        due_at=null(),
    )


_ANY_DUE = select(graph.any_timed(IS_DUE))
_END_DELAYS = update(tasks).where(_due_and("queued")).values(due_at=null(), held_by=null())
# Not EXISTS, which PostgreSQL may turn into a join that begins by reading every attempt.
_BY_AGENT = (
    select(attempts.c.agent)
    .where(attempts.c.task == tasks.c.seq, attempts.c.number == tasks.c.claims)
    .correlate(tasks)
    .scalar_subquery()
    .is_not(None)
)
_HAS_FINISHED = (
    select(finished_work.c.task).where(finished_work.c.task == tasks.c.seq).correlate(tasks).scalar_subquery()
).is_not(None)
# An expired lease costs these no attempt.
_IS_SNOOZED = _BY_AGENT | _HAS_FINISHED
# A lease counts the time that its holder's machine was awake. Only that machine knows how long it slept.
_SLEPT = case((tasks.c.holder_boot == text("boot"), number("clock_offset") - tasks.c.holder_offset))
_HAS_SLEPT = func.coalesce(_SLEPT, constant(0)) > constant(_SHORTEST_SLEEP_MS)
# Also true of a lease that no heartbeat has renewed since the machine woke. It takes `leases.holder()`.
IS_LEASED = state_is("claimed") & (tasks.c.due_at + case((_HAS_SLEPT, _SLEPT), else_=constant(0)) > NOW)
_ADD_SLEEP = (
    update(tasks)
    .where(_due_and("claimed", _HAS_SLEPT))
    .values(due_at=tasks.c.due_at + _SLEPT, **leases.HOLDER)
)
_EXPIRE_DUE = _expiry(_due_and("claimed", ~_HAS_SLEPT, ~_IS_SNOOZED))
_SNOOZED_DUE = select(tasks.c.seq, tasks.c.fencing_token).where(_due_and("claimed", ~_HAS_SLEPT, _IS_SNOOZED))
_SNOOZED = select(tasks.c.seq).where(leases.FENCE, state_is("claimed"), _IS_SNOOZED).with_for_update(of=tasks)
_EXPIRE = _expiry(leases.FENCE)


def sweep(tx: Transaction, queue: str) -> bool:
    """End the delays and leases that have run out. False if there were none."""
    if not tx.value(_ANY_DUE, queue_name=queue):
        return False
    tx.run(_END_DELAYS, queue_name=queue)
    here = leases.holder()
    tx.run(_ADD_SLEEP, queue_name=queue, **here)
    reason = "The lease expired: its worker died, froze or lost the database."
    tx.change(_EXPIRE_DUE, queue_name=queue, ending=Outcome.EXPIRED.value, reason=reason, **here)
    for seq, token in tx.rows(_SNOOZED_DUE, queue_name=queue, **here):
        leases.snooze(tx, Lease(seq, token), Outcome.EXPIRED, reason, 0)
    tx.notify(graph.topic(queue))
    return True


def abandon(tx: Transaction, lease: Lease) -> None:
    """Expire a lease now, because its worker is known to be dead. One that has ended is left alone."""
    if tx.row(_SNOOZED, **leases.fence([lease])):
        leases.snooze(tx, lease, Outcome.EXPIRED, "Its worker died.", 0)
    else:
        leases.end(tx, _EXPIRE, [lease], Outcome.EXPIRED, "Its worker died.")
