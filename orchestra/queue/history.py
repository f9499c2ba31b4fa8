"""Notes on an attempt. They need no lease: a worker that lost its own must still say where its work is."""

from functools import cache
from typing import TypedDict, Unpack

from sqlalchemy import Update, bindparam, update

from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import attempts
from orchestra.store.sql import number


class Notes(TypedDict, total=False):
    exit_code: int | None
    host: str
    log: str
    checkout: str
    start_commit: str | None
    saved_ref: str | None
    kept_tree: str | None
    feedback: str
    agent: str
    account: str | None
    model: str | None
    conversation_id: str | None
    conversation_totals: str | None
    reviewer: str | None
    review_verdict: str | None
    review_summary: str | None
    passed_check: str
    check_note: str | None
    options: str
    # One item a line.
    denied: str | None
    edited_tests: str | None
    files: int
    insertions: int
    deletions: int


def note(tx: Transaction, seq: int, attempt: int, **notes: Unpack[Notes]) -> None:
    if notes:
        tx.run(_statement(tuple(notes)), seq=seq, attempt=attempt, **notes)


@cache
def _statement(columns: tuple[str, ...]) -> Update:
    one = update(attempts).where(attempts.c.task == number("seq"), attempts.c.number == number("attempt"))
    return one.values({name: bindparam(name) for name in columns})
