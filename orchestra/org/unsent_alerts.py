"""Alerts that were taken from the event log. Each stays until its command has succeeded."""

import json
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, delete, func, select, update

from orchestra import events
from orchestra.events import Event
from orchestra.org import alerts
from orchestra.org.alerts import Alert
from orchestra.queue import queries
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import unsent_alerts as unsent
from orchestra.store.sql import NOW, constant, text

RETRY_FOR_MS = 24 * 3600_000
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 5000, 15 * 60_000

_OF_READER = unsent.c.reader == text("reader_name")
# A change of the settings may have fixed the command, so it ends the pause.
_IS_DUE = (unsent.c.due_at <= NOW) | (
    unsent.c.due_at.is_not(None) & (unsent.c.failed_with != text("settings"))
)
_NEXT = (
    select(unsent.c.alert, unsent.c.tries)
    .where(_OF_READER, _IS_DUE)
    .order_by(unsent.c.tries, unsent.c.event_seq, unsent.c.kind)
    .limit(constant(1))
)
_FAILED = select(func.count(), func.count(unsent.c.due_at)).where(_OF_READER, unsent.c.error.is_not(None))
_LAST_ERROR = (
    select(unsent.c.error)
    .where(_OF_READER, unsent.c.error.is_not(None))
    .order_by(unsent.c.event_seq.desc())
    .limit(constant(1))
)


@dataclass(frozen=True, slots=True)
class Failures:
    # How many alerts will be tried again, and how many were given up.
    waiting: int
    lost: int
    error: str


def collect(tx: Transaction, reader: str, since: float) -> None:
    """Take the next alerts from the log. In one transaction, so that no crash loses any."""
    for alert in alerts.take(tx, reader, since):
        stored = json.dumps([alert.kind, asdict(alert.event), alert.message, alert.fix, bool(alert.task)])
        key = {"reader": reader, "event_seq": alert.event.seq, "kind": alert.kind}
        tx.insert(unsent, key | {"taken_at": tx.now(), "tries": 0, "due_at": 0, "alert": stored})


def are_due(tx: Transaction, reader: str, settings: str) -> bool:
    return tx.row(_NEXT, reader_name=reader, settings=settings) is not None


def begin_try(tx: Transaction, reader: str, settings: str, lease_ms: int, retries: bool) -> Alert | None:
    """The next alert to send, new ones first. It is due again after `lease_ms`, in case its sender dies."""
    tx.lock(f"cursor:{reader}")
    while row := tx.row(_NEXT, reader_name=reader, settings=settings):
        stored, tries = row
        if tries and not retries:
            break
        kind, fields, message, fix, has_task = json.loads(stored)
        event = Event(**fields)
        task = next(iter(queries.by_ids(tx, [event.task_id])), None) if has_task and event.task_id else None
        alert = Alert(kind, event, message, fix, task)
        if has_task and not (task and alerts.need(tx, event, task) == kind):
            tx.run(delete(unsent).where(_is(reader, alert)))
            continue
        taken = {"tries": tries + 1, "due_at": tx.now() + lease_ms, "failed_with": None}
        tx.run(update(unsent).where(_is(reader, alert)).values(taken))
        return alert
    return None


def succeeded(tx: Transaction, reader: str, alert: Alert) -> None:
    """Alerts get through again, so those that were given up are no longer reported."""
    was_lost = (unsent.c.reader == reader) & unsent.c.due_at.is_(None)
    tx.run(delete(unsent).where(_is(reader, alert) | was_lost))


def failed(tx: Transaction, reader: str, alert: Alert, settings: str, error: str) -> None:
    row = tx.row(select(unsent.c.taken_at, unsent.c.tries, unsent.c.error).where(_is(reader, alert)))
    if row is None:
        return
    taken_at, tries, earlier_error = row
    pause = min(_FIRST_PAUSE_MS << min(tries - 1, 16), _LONGEST_PAUSE_MS)
    due_at = tx.now() + pause if tx.now() < taken_at + RETRY_FOR_MS else None
    tx.run(update(unsent).where(_is(reader, alert)).values(due_at=due_at, error=error, failed_with=settings))
    if earlier_error is None:
        events.log(tx, "notify-failed", detail=f"{alert.kind}: {error}")
    if due_at is None:
        events.log(tx, "notify-given-up", detail=f"{alert.kind}: {error}")


def failures(tx: Transaction, reader: str) -> Failures | None:
    count, waiting = tx.row(_FAILED, reader_name=reader) or (0, 0)
    return Failures(waiting, count - waiting, tx.value(_LAST_ERROR, reader_name=reader)) if count else None


def forget(tx: Transaction, reader: str) -> None:
    events.set_position(tx, reader, None)
    tx.run(delete(unsent).where(unsent.c.reader == reader))


def _is(reader: str, alert: Alert) -> ColumnElement[bool]:
    return (
        (unsent.c.reader == reader) & (unsent.c.event_seq == alert.event.seq) & (unsent.c.kind == alert.kind)
    )
