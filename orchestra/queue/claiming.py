"""Taking the next ready tasks of a queue, in one statement whose cost does not grow with its depth."""

from typing import Any

from sqlalchemy import FromClause, Insert, case, func, insert, select, update

from orchestra import events
from orchestra.queue import graph, leases
from orchestra.queue.expiry import IS_DUE, sweep
from orchestra.queue.rows import COLUMNS, to_task
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IN_QUEUE, IS_READY, IS_TIMED, attempts, tasks
from orchestra.store.sql import NOW, NextFencingToken, Transition, constant, number, text


def _begin_attempt(claimed: FromClause) -> Insert:
    values = select(claimed.c.seq, claimed.c.claims, claimed.c.claimed_by, NOW)
    return insert(attempts).from_select(["task", "number", "worker", "started_at"], values)


# A task whose delay or lease has run out may be the next one, so nothing is claimed before `sweep` has run.
_IS_SWEPT = (number("swept") == constant(1)) | ~graph.any_timed(IS_DUE)
_NEXT = (
    select(tasks.c.seq)
    .where(IN_QUEUE, IS_READY)
    .order_by(*graph.READY_ORDER)
    # Not in the WHERE, where SQLite would walk every ready task only to refuse each.
    .limit(case((_IS_SWEPT & ~graph.is_paused(text("queue_name")), number("count")), else_=constant(0)))
    .with_for_update(skip_locked=True)
    .correlate(None)
)


def transition(where: Any, **values: Any) -> Transition:
    """The claim itself. `where` picks the tasks: the next ready ones, or one that `admission` chose."""
    statement = (
        update(tasks)
        .where(where)
        .values(
            state=constant("claimed"),
            claimed_by=text("worker"),
            fencing_token=NextFencingToken(),
            due_at=NOW + func.coalesce(number("lease"), tasks.c.lease_ms),
            claims=tasks.c.claims + constant(1),
            attempts=tasks.c.attempts + constant(1),
            updated_at=NOW,
            **leases.HOLDER,
            **values,
        )
    )
    return Transition(statement, COLUMNS, events.record("claimed", text("worker")), _begin_attempt)


def take(tx: Transaction, how: Transition, **parameters: Any) -> list[Task]:
    return [to_task(row, own_claim=True) for row in tx.change(how, **parameters, **leases.holder())]


_CLAIM = transition(tasks.c.seq.in_(_NEXT) & ((number("plain_only") == constant(0)) | tasks.c.spec.is_(None)))
# On PostgreSQL another claimer may have swept since, and then what was due is ready.
_MAY_HAVE_WORK = select(graph.any_timed(IS_DUE) | graph.any_ready(IN_QUEUE))


def claim(
    tx: Transaction, queue: str, worker: str, count: int = 1, lease_ms: int | None = None
) -> list[Task]:
    """Up to `count` ready tasks, each showing its fencing token."""
    parameters = {"queue_name": queue, "worker": worker, "count": count, "lease": lease_ms, "plain_only": 0}
    claimed = take(tx, _CLAIM, swept=0, **parameters)
    if not claimed and tx.value(_MAY_HAVE_WORK, queue_name=queue):
        sweep(tx, queue)
        claimed = take(tx, _CLAIM, swept=1, **parameters)
    if count > 1:
        claimed.sort(key=lambda task: (-task.priority, task.available_at, task.seq))
    return claimed


def claim_if_plain(tx: Transaction, queue: str, worker: str, lease_ms: int | None) -> Task | None:
    """Claim the next task only if it has no spec, and so needs no admission. This never sweeps."""
    found = take(tx, _CLAIM, swept=0, plain_only=1, queue_name=queue, worker=worker, count=1, lease=lease_ms)
    return found[0] if found else None


_NEXT_DUE = select(tasks.c.due_at - NOW).where(IN_QUEUE, IS_TIMED).order_by(tasks.c.due_at).limit(constant(1))


def seconds_until_due(tx: Transaction, queue: str) -> float:
    """The time until the next of the queue's delays or leases runs out."""
    remaining = tx.value(_NEXT_DUE, queue_name=queue)
    return float("inf") if remaining is None else max(remaining, 1) / 1000
