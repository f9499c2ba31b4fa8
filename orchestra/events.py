"""The event log. Every transition writes its event in its own transaction."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import ColumnElement, FromClause, Insert, delete, func, insert, null, select

from orchestra.store.engine import Transaction
from orchestra.store.schema.org import cursors
from orchestra.store.schema.queue import events
from orchestra.store.sql import NOW, constant, number, text


@dataclass(frozen=True, slots=True)
class Event:
    seq: int
    at: float
    type: str
    queue: str | None
    goal_id: str | None
    task_id: str | None
    # The task's state afterwards.
    state: str | None
    attempt: int | None
    detail: str | None


def record(kind: str, detail: ColumnElement[str] | None = None) -> Callable[[FromClause], Insert]:
    """The statement that logs an event for each of some tasks."""

    def statement(tasks: FromClause) -> Insert:
        values = select(
            NOW,
            constant(kind),
            tasks.c.queue,
            tasks.c.goal,
            tasks.c.id,
            tasks.c.state,
            func.nullif(tasks.c.claims, constant(0)),
            null() if detail is None else detail,
        )
        return insert(events).from_select([column.name for column in events.c][1:], values)

    return statement


def log(
    tx: Transaction,
    kind: str,
    *,
    queue: str | None = None,
    goal: str | None = None,
    detail: str | None = None,
) -> None:
    """Log an event that is about no single task."""
    tx.insert(events, {"at": tx.now(), "type": kind, "queue": queue, "goal": goal, "detail": detail})


def read(
    tx: Transaction,
    after: int = 0,
    limit: int = 1000,
    *,
    queue: str | None = None,
    goal: str | None = None,
    task_id: str | None = None,
) -> list[Event]:
    tx.publish_events()
    filters = {events.c.queue: queue, events.c.goal: goal, events.c.task_id: task_id}
    query = (
        select(events)
        .where(events.c.seq > number("after"))
        .where(*(column == value for column, value in filters.items() if value is not None))
        .order_by(events.c.seq)
        .limit(number("count"))
    )
    return [Event(seq, at / 1000, *rest) for seq, at, *rest in tx.rows(query, after=after, count=limit)]


_ENDED = select(events.c.task_id).where(
    events.c.seq > number("after"), events.c.state.not_in([constant("queued"), constant("claimed")])
)


def tasks_ended(tx: Transaction, after: int) -> set[str]:
    tx.publish_events()
    return set(tx.values(_ENDED, after=after))


_LATEST = select(func.max(events.c.seq))


def latest(tx: Transaction) -> int:
    tx.publish_events()
    return max(tx.value(_LATEST) or 0, 0)


_POSITION = select(cursors.c.seq).where(cursors.c.name == text("reader"))


def position(tx: Transaction, reader: str) -> int:
    return int(tx.value(_POSITION, reader=reader) or 0)


def set_position(tx: Transaction, reader: str, seq: int | None) -> None:
    tx.run(delete(cursors).where(cursors.c.name == reader))
    if seq is not None:
        tx.insert(cursors, {"name": reader, "seq": seq})


def advance(tx: Transaction, reader: str) -> tuple[int, int]:
    """Move a reader's cursor to the end. It must handle the events passed over in this transaction."""
    tx.lock(f"cursor:{reader}")
    after, up_to = position(tx, reader), latest(tx)
    set_position(tx, reader, max(after, up_to))
    return after, up_to
