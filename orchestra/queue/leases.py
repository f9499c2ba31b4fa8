"""Renewing a lease, and the ways in which its holder ends it: ack, nack, release, defer and snooze.

Each is one statement, which changes the task only if the fencing token is still the task's (`FENCE`).
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import FromClause, Update, case, null, select, update

from orchestra import events, limits, machine
from orchestra.errors import StaleLease
from orchestra.queue import graph, retry_limits
from orchestra.queue.task import Outcome, State
from orchestra.store.engine import Row, Transaction
from orchestra.store.schema.queue import attempts, state_is, tasks
from orchestra.store.sql import NOW, Transition, among, constant, number, text

MAX_BACKOFF_MS = 60_000
MAX_DEFERRALS = 20
# The topic notified when a claim is taken away, so that its worker need not wait for a heartbeat.
CANCELLATIONS = "cancellations"


class Lease(NamedTuple):
    """A claim on a task, and the token that proves it."""

    seq: int
    token: int


@dataclass(frozen=True, slots=True)
class Code:
    """What a done task hands to its dependents. `commit` and `branch` are absent if it changed nothing."""

    repository: str
    head: str
    commit: str | None = None
    branch: str | None = None


def end_attempt(ended: FromClause) -> Update:
    return (
        update(attempts)
        .where(attempts.c.task == ended.c.seq, attempts.c.number == ended.c.claims)
        .where(attempts.c.outcome.is_(None))
        .values(ended_at=NOW, outcome=text("ending"), error=text("reason"))
    )


def ending(event: str, where: Any, **values: Any) -> Transition:
    statement = update(tasks).where(state_is("claimed"), where).values(updated_at=NOW, **values)
    returning = ("seq", "queue", "state", "has_dependents")
    return Transition(statement, returning, events.record(event, text("ending")), end_attempt)


# Tokens are never reused, so a batch can match seqs and tokens as two lists.
FENCE = among(tasks.c.seq, "seqs") & among(tasks.c.fencing_token, "tokens")


# Set with each deadline that counts from now, so that a sweep can tell how long the holder has slept since.
HOLDER = {"holder_boot": text("boot"), "holder_offset": number("clock_offset")}


def holder() -> dict[str, Any]:
    """The parameters of HOLDER."""
    return {"boot": machine.boot_id(), "clock_offset": machine.clock_offset_ms()}


def _extension(deadline: Any) -> Update:
    live = update(tasks).where(state_is("claimed"), FENCE)
    return live.values(due_at=deadline, updated_at=NOW).returning(tasks.c.fencing_token, tasks.c.due_at)


_RENEW = _extension(NOW + number("ms")).values(HOLDER)
_PROLONG = _extension(tasks.c.due_at + number("ms"))


def renew(tx: Transaction, leases: Sequence[Lease], ms: int) -> set[int]:
    """Move deadlines to `ms` from now, and return the tokens that still hold.

    A lease that ran out still holds until someone takes it over.
    """
    return set(tx.values(_RENEW, ms=ms, **fence(leases), **holder()))


def extend(tx: Transaction, lease: Lease, ms: int, *, from_now: bool) -> float:
    """Move the deadline to `ms` after now, or after where it stands, and return it."""
    row = tx.row(_RENEW if from_now else _PROLONG, ms=ms, **fence([lease]), **holder())
    if row is None:
        raise stale(tx, [lease])
    return float(row[1] / 1000)


_ACK = ending(
    "acked",
    FENCE & ((number("leaf_only") == constant(0)) | (tasks.c.has_dependents == constant(0))),
    state=constant("done"),
    due_at=null(),
    result=text("answer"),
    repository=text("code_repository"),
    head=text("code_head"),
    commit_id=text("code_commit"),
    branch=text("code_branch"),
)
_DONE_UNDER = select(tasks.c.fencing_token).where(state_is("done"), FENCE)


def _complete(
    tx: Transaction, leases: Sequence[Lease], result: str | None, code: Code | None, leaf_only: int
) -> list[Row]:
    """Run the statement that every ack uses, and return the tasks that it changed."""
    if result is not None:
        result = limits.storable(result) if isinstance(result, str) else result
        limits.encode("The result", result, limits.RESULT_BYTES)
    return tx.change(
        _ACK,
        ending=Outcome.DONE.value,
        reason=None,
        answer=result,
        leaf_only=leaf_only,
        code_repository=code and code.repository,
        code_head=code and code.head,
        code_commit=code and code.commit,
        code_branch=code and code.branch,
        **fence(leases),
    )


def ack_many(
    tx: Transaction, leases: Sequence[Lease], result: str | None = None, code: Code | None = None
) -> list[Lease]:
    """Complete the tasks whose leases hold, and return the stale leases. Repeating an ack changes nothing."""
    rows = _complete(tx, leases, result, code, leaf_only=0)
    _notify_queues(tx, rows)
    if parents := [seq for seq, _, _, has_dependents in rows if has_dependents]:
        graph.unblock_dependents(tx, parents)
    if len(rows) == len(leases):
        return []
    accepted = set(tx.values(_DONE_UNDER, **fence(leases)))
    return [lease for lease in leases if lease.token not in accepted]


def ack(tx: Transaction, lease: Lease, result: str | None = None, code: Code | None = None) -> None:
    if ack_many(tx, [lease], result, code):
        raise stale(tx, [lease])


def ack_if_leaf(tx: Transaction, queue: str, lease: Lease, result: str | None) -> bool:
    """An ack for `write_eagerly`. False, with nothing changed, if the task has dependents or is lost."""
    tx.notify(graph.topic(queue))  # First, so that it commits with the statement.
    return bool(_complete(tx, [lease], result, None, leaf_only=1))


def _put_back(event: str, **values: Any) -> Transition:
    waits = (text("next_state") == constant("queued")) & (number("delay") > constant(0))
    return ending(
        event,
        FENCE,
        state=text("next_state"),
        available_at=NOW + number("delay"),
        due_at=case((waits, NOW + number("delay"))),
        **values,
    )


_NACK = _put_back("nacked", error=text("reason"))
_RELEASE = _put_back("released", attempts=tasks.c.attempts - constant(1))
_SNOOZE = _put_back("excused", attempts=tasks.c.attempts - constant(1), error=text("reason"))
_ATTEMPTS_LEFT = select(tasks.c.max_attempts - tasks.c.attempts, tasks.c.allowance).where(
    tasks.c.seq == number("seq")
)


def nack(
    tx: Transaction,
    lease: Lease,
    error: str | None = None,
    *,
    requeue: bool = True,
    delay_ms: int | None = None,
    outcome: Outcome = Outcome.FAILED,
) -> State:
    """Spend the attempt. The task is queued again after a backoff, unless that was its last."""
    left, allowance = tx.row(_ATTEMPTS_LEFT, seq=lease.seq) or (0, 0)
    state = State.FAILED if not requeue else State.QUEUED if left > 0 else State.DEAD
    delay = 0 if state != State.QUEUED else backoff_ms(allowance - left) if delay_ms is None else delay_ms
    _end_one(tx, _NACK, lease, outcome, error, next_state=state.value, delay=delay)
    return state


def release(
    tx: Transaction,
    lease: Lease,
    reason: str | None = None,
    delay_ms: int = 0,
    outcome: Outcome = Outcome.RELEASED,
) -> State:
    """Give the task back, and the attempt with it."""
    _end_one(tx, _RELEASE, lease, outcome, reason, next_state="queued", delay=delay_ms)
    return State.QUEUED


def defer(tx: Transaction, lease: Lease, delay_ms: int | None = None) -> State:
    """The task asks to be run later. That is free, but only so many times between two retries."""
    deferrals = retry_limits.times(tx, lease.seq, Outcome.DEFERRED)
    if deferrals >= MAX_DEFERRALS:
        error = f"It asked to be put back (exit 75) more than {MAX_DEFERRALS} times."
        return nack(tx, lease, error, requeue=False, outcome=Outcome.DEFERRED)
    delay = backoff_ms(deferrals + 1) if delay_ms is None else delay_ms
    return release(tx, lease, None, delay, Outcome.DEFERRED)


def snooze(
    tx: Transaction,
    lease: Lease,
    outcome: Outcome,
    error: str | None,
    delay_ms: int | None,
    final: bool = False,
) -> State:
    """Queue the task again without spending an attempt, or fail it if this outcome reached its limit."""
    times = retry_limits.times(tx, lease.seq, outcome) + 1
    if final or times >= retry_limits.limit(tx, lease.seq, outcome):
        state, delay = State.FAILED, 0
        error = f"{outcome}, {times} times: {error}" if times > 1 else error
    else:
        # An outage can last, so its pauses grow to ten minutes.
        is_outage = outcome == Outcome.NO_NETWORK
        pause = backoff_ms(2 * times - 1, 10 * MAX_BACKOFF_MS) if is_outage else backoff_ms(times)
        state, delay = State.QUEUED, pause if delay_ms is None else delay_ms
    _end_one(tx, _SNOOZE, lease, outcome, error, next_state=state.value, delay=delay)
    return state


_TOKEN_OF = select(tasks.c.fencing_token).where(
    tasks.c.seq == number("seq"), tasks.c.claims == number("attempt"), state_is("claimed")
)


def of_attempt(tx: Transaction, seq: int, attempt: int) -> Lease | None:
    token = tx.value(_TOKEN_OF, seq=seq, attempt=attempt)
    return None if token is None else Lease(seq, token)


_HOLDS = select(tasks.c.seq).where(FENCE, state_is("claimed")).with_for_update()


def require(tx: Transaction, lease: Lease) -> None:
    """Raise StaleLease unless the lease holds. It then holds until this transaction ends."""
    if tx.row(_HOLDS, **fence([lease])) is None:
        raise stale(tx, [lease])


def backoff_ms(failures: int, longest: int = MAX_BACKOFF_MS) -> int:
    """Doubles from a second up to a minute. Jitter spreads out tasks that failed together."""
    return round(min(1000 << min(max(failures, 1) - 1, 16), longest) * random.uniform(0.75, 1.0))


def stale(tx: Transaction, leases: Sequence[Lease]) -> StaleLease:
    found = tx.rows(select(tasks.c.id, tasks.c.state).where(among(tasks.c.seq, "seqs")), **fence(leases))
    states = ", ".join(f"{task_id[:8]} is now {state}" for task_id, state in found[:5]) or "it was purged"
    return StaleLease(
        f"Stale lease: the fencing token no longer holds the task ({states}). "
        "Nothing was changed on it. Stop that work, and claim again.",
        [task_id for task_id, _ in found],
    )


def fence(leases: Sequence[Lease]) -> dict[str, list[int]]:
    """The parameters of FENCE."""
    return {"seqs": [lease.seq for lease in leases], "tokens": [lease.token for lease in leases]}


def end(
    tx: Transaction,
    how: Transition,
    leases: Sequence[Lease],
    outcome: Outcome,
    reason: str | None,
    **values: Any,
) -> list[Row]:
    if reason is not None:
        reason = limits.storable(str(reason))[: limits.ERROR_CHARACTERS]
    rows = tx.change(how, ending=outcome.value, reason=reason, **fence(leases), **values)
    _notify_queues(tx, rows)
    return rows


def _notify_queues(tx: Transaction, ended: list[Row]) -> None:
    for queue in {row[1] for row in ended}:
        tx.notify(graph.topic(queue))


def _end_one(
    tx: Transaction, how: Transition, lease: Lease, outcome: Outcome, reason: str | None, **values: Any
) -> None:
    if not end(tx, how, [lease], outcome, reason, **values):
        raise stale(tx, [lease])
