"""Inboxes. Mail stays until its reader acknowledges it, and a full inbox refuses the sender."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import exists, func, insert, select, update

from orchestra import limits
from orchestra.errors import Conflict
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import messages
from orchestra.store.sql import NOW, among, constant, number, text

CAPACITY = 1000
BODY_BYTES = 64 * 1024
# The sender of our own notices. No token can have this subject.
SYSTEM = "orchestra"


@dataclass(frozen=True, slots=True)
class Message:
    seq: int
    recipient: str
    sender: str
    label: str
    at: float
    body: str
    acked: bool


@dataclass(frozen=True, slots=True)
class Backlog:
    """An inbox's unacknowledged mail."""

    count: int
    first_seq: int | None
    latest_seq: int


def topic(recipient: str) -> str:
    return f"inbox:{recipient}"


_TO = messages.c.recipient == text("reader")
_UNREAD = _TO & messages.c.acked_at.is_(None)
_COLUMNS = (
    *messages.c["seq", "recipient", "sender", "label", "at", "body"],
    messages.c.acked_at.is_not(None),
)
_ADD = (
    insert(messages)
    .values(
        recipient=text("reader"),
        sender=text("writer"),
        label=text("signed"),
        at=NOW,
        wants_nudge=number("nudge"),
        about=text("topic"),
        body=text("content"),
    )
    .returning(messages.c.seq)
)
_BACKLOG = select(
    func.count(),
    func.min(messages.c.seq),
    select(func.max(messages.c.seq)).where(_TO).correlate(None).scalar_subquery(),
).where(_UNREAD)


def send(
    tx: Transaction, sender: str, label: str, recipients: Sequence[str], body: str, nudge: bool = True
) -> list[int]:
    """To all the recipients, or if one's inbox is full to none."""
    limits.check_text("The message", body, BODY_BYTES)
    limits.check_text("`from`", label)
    # One sender at a time, so that an inbox's numbers commit in order and a cursor passes none.
    for recipient in sorted(recipients):
        tx.lock(topic(recipient))
        if backlog(tx, recipient).count >= CAPACITY:
            raise Conflict(
                f"The inbox of {recipient} is full, with {CAPACITY} unread messages, so nothing was sent. "
                "Its reader must call ack_messages first."
            )
    return [_add(tx, recipient, sender, label, body, nudge, None) for recipient in recipients]


_WAS_SENT = select(exists().where(_TO, messages.c.about == text("topic")))


def notify(tx: Transaction, recipient: str, body: str, about: str) -> None:
    """A notice of our own, once for each `about`. It has no sender to refuse, so a full inbox takes it."""
    tx.lock(topic(recipient))
    if not tx.value(_WAS_SENT, reader=recipient, topic=about):
        _add(tx, recipient, SYSTEM, SYSTEM, limits.storable(body), True, about)


def _add(tx: Transaction, to: str, sender: str, label: str, body: str, nudge: bool, about: str | None) -> int:
    tx.notify(topic(to))
    return int(
        tx.value(_ADD, reader=to, writer=sender, signed=label, content=body, nudge=int(nudge), topic=about)
    )


_PAGE = (
    select(*_COLUMNS)
    .where(_UNREAD, messages.c.seq > number("after"))
    .order_by(messages.c.seq)
    .limit(number("count"))
)
_NEWEST = select(*_COLUMNS).order_by(messages.c.seq.desc()).limit(number("count"))


def read(tx: Transaction, reader: str, after: int, count: int) -> list[Message]:
    """Unacknowledged mail, oldest first. Reading changes nothing."""
    return [_message(*row) for row in tx.rows(_PAGE, reader=reader, after=after, count=count)]


def newest(tx: Transaction, count: int) -> list[Message]:
    """Of all inboxes, acknowledged or not, newest first."""
    return [_message(*row) for row in tx.rows(_NEWEST, count=count)]


def _message(seq: int, recipient: str, sender: str, label: str, at: int, body: str, acked: int) -> Message:
    return Message(seq, recipient, sender, label, at / 1000, body, bool(acked))


def backlog(tx: Transaction, reader: str) -> Backlog:
    count, first, latest = tx.rows(_BACKLOG, reader=reader)[0]
    return Backlog(count, first, latest or 0)


_ACK = (
    update(messages)
    .where(_UNREAD, (messages.c.seq <= number("up_to")) | among(messages.c.seq, "seqs"))
    .values(acked_at=NOW)
    .returning(messages.c.seq)
)


def ack(tx: Transaction, reader: str, up_to: int, seqs: Sequence[int] = ()) -> int:
    return len(tx.rows(_ACK, reader=reader, up_to=up_to, seqs=list(seqs)))


@dataclass(frozen=True, slots=True)
class Unannounced:
    count: int
    first_seq: int
    last_seq: int
    first_at: float
    last_at: float


_AWAITS_NUDGE = _UNREAD & (messages.c.wants_nudge == constant(1)) & messages.c.nudged_at.is_(None)
_UNANNOUNCED = select(
    func.count(),
    *(bound(column) for column in (messages.c.seq, messages.c.at) for bound in (func.min, func.max)),
).where(_AWAITS_NUDGE)
_LAST_NUDGE = select(func.max(messages.c.nudged_at)).where(_TO)
_MARK_NUDGED = update(messages).where(_AWAITS_NUDGE, messages.c.seq <= number("up_to")).values(nudged_at=NOW)


def unannounced(tx: Transaction, reader: str) -> Unannounced | None:
    count, first_seq, last_seq, first_at, last_at = tx.rows(_UNANNOUNCED, reader=reader)[0]
    return Unannounced(count, first_seq, last_seq, first_at / 1000, last_at / 1000) if count else None


def last_nudge(tx: Transaction, reader: str) -> float:
    return float(tx.value(_LAST_NUDGE, reader=reader) or 0) / 1000


def mark_nudged(tx: Transaction, reader: str, up_to: int) -> None:
    tx.run(_MARK_NUDGED, reader=reader, up_to=up_to)
