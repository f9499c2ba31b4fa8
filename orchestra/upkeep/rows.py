"""Events, mail, remembered replies and lost workers. Each function returns how many rows it deleted."""

from collections.abc import Sequence

from sqlalchemy import ClauseElement, ColumnElement, Table, delete, func, select, tuple_

from orchestra import events
from orchestra.queue import roster
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import cursors, messages, requests
from orchestra.store.schema.queue import events as event_log
from orchestra.store.schema.roster import low_disks, workers
from orchestra.store.sql import NOW, among, constant, number

BATCH = 500


def _some(table: Table, *conditions: ColumnElement[bool]) -> ClauseElement:
    key = list(table.primary_key)
    batch = select(*key).where(*conditions).order_by(*key).limit(constant(BATCH)).correlate(None)
    return delete(table).where(tuple_(*key).in_(batch)).returning(key[0])


def _is_older(moment: ColumnElement[int]) -> ColumnElement[bool]:
    return moment < NOW - number("age")


_FIRST_RECENT = (
    select(event_log.c.seq)
    .where(event_log.c.seq > constant(0), ~_is_older(event_log.c.at))
    .order_by(event_log.c.seq)
    .limit(constant(1))
)
_FIRST_UNREAD = (
    select(event_log.c.seq)
    .where(event_log.c.seq > select(func.min(cursors.c.seq)).scalar_subquery(), ~_is_older(event_log.c.at))
    .order_by(event_log.c.seq)
    .limit(constant(1))
)
# PostgreSQL numbers events below zero until they are published.
_EVENTS = _some(
    event_log,
    event_log.c.seq > constant(0),
    event_log.c.seq < number("first_kept"),
    ~among(func.coalesce(event_log.c.task_id, constant("")), "awaited"),
)
_MESSAGES = _some(messages, _is_older(messages.c.acked_at))
_REQUESTS = _some(requests, _is_older(requests.c.created_at))


def first_event_to_keep(tx: Transaction, age_ms: int, stalled_ms: int) -> int:
    """The newest always stays, since cursors are taken from it.

    So does what a lasting reader has yet to read, until that has waited `stalled_ms` for it in vain.
    """
    latest = events.latest(tx)
    return min([latest, *tx.values(_FIRST_RECENT, age=age_ms), *tx.values(_FIRST_UNREAD, age=stalled_ms)])


def drop_events(tx: Transaction, first_kept: int, awaited: Sequence[str]) -> int:
    """Those of the `awaited` tasks stay."""
    return len(tx.rows(_EVENTS, first_kept=first_kept, awaited=list(awaited)))


def drop_acknowledged_messages(tx: Transaction, age_ms: int) -> int:
    return len(tx.rows(_MESSAGES, age=age_ms))


def drop_requests(tx: Transaction, age_ms: int) -> int:
    return len(tx.rows(_REQUESTS, age=age_ms))


_SILENT = select(workers.c.id, workers.c.host, workers.c.pid).where(_is_older(workers.c.expires_at))
_WORKERS = _some(workers, among(workers.c.id, "ids"), _is_older(workers.c.expires_at))


def drop_lost_workers(tx: Transaction, age_ms: int) -> int:
    import psutil

    # After a laptop's sleep, a live worker's heartbeat is as old as a dead one's.
    silent = tx.rows(_SILENT, age=age_ms)
    ids = [one for one, host, pid in silent if host != roster.this_host() or not psutil.pid_exists(pid)]
    dropped = len(tx.rows(_WORKERS, ids=ids, age=age_ms))
    tx.run(delete(low_disks).where(low_disks.c.worker.not_in(select(workers.c.id))))
    return dropped
