"""Deleting old rows: events, mail, remembered replies, lost workers, closed panes and ended tokens.

Each `drop_` function deletes one small batch and returns its size. The caller repeats it until none is left.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ClauseElement, ColumnElement, Table, delete, func, select, tuple_

from orchestra import events
from orchestra.queue import worker_registry
from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import statuses
from orchestra.store.schema.org import cursors, messages, requests, tokens
from orchestra.store.schema.queue import events as event_log
from orchestra.store.schema.queue import low_disks, tasks, workers
from orchestra.store.schema.schedules import schedules
from orchestra.store.schema.workspace import pane_configs, panes, prompts, shells, talkers
from orchestra.store.sql import NOW, among, constant, number, text

BATCH = 500


def _delete_batch(table: Table, *conditions: ColumnElement[bool]) -> ClauseElement:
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
_EVENTS = _delete_batch(
    event_log,
    event_log.c.seq > constant(0),
    event_log.c.seq < number("first_kept"),
    ~among(func.coalesce(event_log.c.task_id, constant("")), "awaited"),
)
_MESSAGES = _delete_batch(messages, _is_older(messages.c.acked_at))
_REQUESTS = _delete_batch(requests, _is_older(requests.c.created_at))


def first_event_to_keep(tx: Transaction, age_ms: int, stalled_ms: int) -> int:
    """The newest always stays, since cursors are taken from it.

    So do events that a reader with a stored cursor has not read, unless they are over `stalled_ms` old.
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
_WORKERS = _delete_batch(workers, among(workers.c.id, "ids"), _is_older(workers.c.expires_at))


def drop_lost_workers(tx: Transaction, age_ms: int) -> int:
    import psutil

    # After a laptop's sleep, a live worker's heartbeat is as old as a dead one's.
    silent = tx.rows(_SILENT, age=age_ms)
    ids = [
        one for one, host, pid in silent if host != worker_registry.this_host() or not psutil.pid_exists(pid)
    ]
    dropped = len(tx.rows(_WORKERS, ids=ids, age=age_ms))
    tx.run(delete(low_disks).where(low_disks.c.worker.not_in(select(workers.c.id))))
    return dropped


_TOKENS = select(*tokens.c["id", "parent", "subject", "issuer", "expires_at", "revoked_at"])
_PANES = select(*panes.c["id", "site", "parent", "handed_token"])
_NAMING_SUBJECTS = (tasks.c.creator, schedules.c.creator, prompts.c.sender)
_NAMING_TOKENS = (schedules.c.token_id, prompts.c.token_id)
_CLOSED = select(panes.c.id).where(panes.c.site == text("site_name"), panes.c.closed_at < NOW - number("age"))


@dataclass(frozen=True, slots=True)
class _Token:
    id: str
    parent: str | None
    subject: str
    issuer: str
    expires_at: int | None
    revoked_at: int | None


def long_closed_panes(tx: Transaction, site: str, age_ms: int) -> list[str]:
    return tx.values(_CLOSED, site_name=site, age=age_ms)


def forgotten(
    tx: Transaction, site: str, erased_panes: Collection[str], token_age_ms: int, held_tokens: Collection[str]
) -> list[str]:
    """The panes and tokens that can be deleted, each before the one whose token issued its own.

    A pane or token stays while anything that stays names it: a missing token would lift the revocation of
    those that it issued, and a missing pane would cut its subtree from those above it.
    Only those panes go whose files were erased, so each site deletes its own.
    """
    stored = {row[0]: _Token(*row) for row in tx.rows(_TOKENS)}
    names: dict[str, set[str | None]] = defaultdict(set)
    needed: list[str | None] = []
    for pane_id, its_site, parent, handed_token in tx.rows(_PANES):
        names[f"pane:{pane_id}"] |= {parent, handed_token}
        if its_site != site or pane_id not in erased_panes:
            needed.append(f"pane:{pane_id}")
    cutoff = tx.now() - token_age_ms
    depths = {}
    for token in stored.values():
        chain = [token]
        while above := stored.get(chain[-1].parent or ""):
            chain.append(above)
        depths[token.subject] = len(chain)
        names[token.subject] |= {token.issuer, *(one.subject for one in chain[1:2])}
        has_ended = any(end and end < cutoff for one in chain for end in (one.expires_at, one.revoked_at))
        if not has_ended and not token.subject.startswith("pane:"):
            needed.append(token.subject)
    for column in _NAMING_SUBJECTS:
        needed += tx.values(select(column).where(column.is_not(None)).distinct())
    held = [*held_tokens, *(one for column in _NAMING_TOKENS for one in tx.values(select(column)))]
    needed += [stored[token_id].subject for token_id in held if token_id in stored]
    while needed:
        needed += names.pop(needed.pop() or "", ())
    return sorted(names, key=lambda subject: -depths.get(subject, 0))


def forget(tx: Transaction, subjects: Sequence[str]) -> None:
    """Their inboxes are left alone, since unread mail is never deleted."""
    pane_ids = [subject.removeprefix("pane:") for subject in subjects if subject.startswith("pane:")]
    for column in (tokens.c.subject, statuses.c.subject, shells.c.subject):
        tx.run(delete(column.table).where(among(column, "subjects")), subjects=list(subjects))
    for column in (panes.c.id, pane_configs.c.pane_id, talkers.c.pane_id, shells.c.pane_id):
        tx.run(delete(column.table).where(among(column, "pane_ids")), pane_ids=pane_ids)
