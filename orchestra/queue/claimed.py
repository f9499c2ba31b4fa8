"""A task that a worker has claimed, and recording the result of its attempt."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from orchestra.errors import (
    INTERRUPTED,
    LEASE_LOST,
    SUPERVISOR_LOST,
    TIMEOUT,
    StaleLease,
    Stopped,
    StoreUnavailable,
)
from orchestra.queue import (
    accounts,
    branches,
    budgets,
    finished,
    history,
    holds,
    leases,
    merge_queue,
    questions,
)
from orchestra.queue.admission import Grant, Wait
from orchestra.queue.budgets import Usage
from orchestra.queue.retry_limits import MOST_HANDOVERS, RETRY_LIMITS, times
from orchestra.queue.task import Outcome, State, Task, Waiting
from orchestra.store.database import Database
from orchestra.store.engine import Transaction

T = TypeVar("T")
log = logging.getLogger("orchestra.worker")
# A shorter lease could not be kept up on a busy machine.
SHORTEST_LEASE = 1.0
# No backoff follows these: the next claim finds out what there is to wait for.
_AT_ONCE = (Outcome.USAGE_LIMIT, Outcome.BUDGET, Outcome.EXPIRED, Outcome.NEEDS_REPAIR, Outcome.REJECTED)
_OUTAGE_MS = 120_000
_LEASE_RAN_OUT = "The lease ran out: its worker froze or lost the database."


class ClaimedTask:
    def __init__(
        self,
        database: Database,
        task: Task,
        lease_seconds: float,
        claimed_at: float,
        grant: Grant | None = None,
    ) -> None:
        self._database, self.task = database, task
        # Only an agent's task has these. `usage` is set only while it has not been charged.
        self.grant = grant
        self.usage: Usage | None = None
        self.lease = leases.Lease(task.seq, task.fencing_token or 0)
        self.lease_seconds = max(lease_seconds, SHORTEST_LEASE)
        # These moments are on the monotonic clock, which stands still while the machine sleeps.
        self.claimed_at = claimed_at
        self.deadline = claimed_at + self.lease_seconds
        self.renew_at = claimed_at + self.lease_seconds / 3
        self.time_limit = float("inf")
        self.stopped: str | None = None
        self._on_stop: Callable[[str], None] | None = None
        self._lock = threading.Lock()

    def stop(self, reason: str) -> None:
        """From any thread. The first reason stands."""
        with self._lock:
            if self.stopped is None:
                self.stopped = reason
                if self._on_stop:
                    self._on_stop(reason)

    def on_stop(self, end_work: Callable[[str], None] | None) -> None:
        with self._lock:
            self._on_stop = end_work
            if end_work and self.stopped:
                end_work(self.stopped)

    def read(self, look: Callable[..., T], *arguments: object) -> T:
        return self.with_retries(lambda: self._database.read(look, *arguments))

    def write(self, change: Callable[..., T], *arguments: object) -> T:
        return self.with_retries(lambda: self._database.write(change, *arguments))

    def with_retries(self, ask: Callable[[], T]) -> T:
        """Once the work is done, a database that is away for less than the lease must not undo it."""
        while True:
            try:
                return ask()
            except StaleLease as error:
                raise Stopped(self.stopped or LEASE_LOST) from error
            except StoreUnavailable as error:
                if self.stopped or time.monotonic() > self.deadline:
                    raise Stopped(self.stopped or LEASE_LOST) from error
                log.warning("%s will try again: %s", self.task.name, error)
                time.sleep(1)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.claimed_at


class OnBranch(NamedTuple):
    """The part of a result that concerns the goal's branch."""

    # The commit that its candidate was checked on top of.
    parent: str = ""
    sandboxed: bool = False
    # Its finished work stands, whatever its outcome.
    keeps_work: bool = True


@dataclass(frozen=True, slots=True)
class AttemptResult:
    outcome: Outcome
    error: str | None = None
    result: str | None = None
    code: leases.Code | None = None
    # Another attempt could end no better.
    final: bool = False
    # When a usage limit ends.
    resets_at: float | None = None
    # Another of the task's agents can take over.
    hands_over: bool = False
    # What its review waits for.
    wait: Wait | None = None
    on_branch: OnBranch | None = None
    repair: finished.Repair | None = None
    notes: history.Notes = field(default_factory=lambda: history.Notes())


def result_on_stop(reason: str, timeout: float | None = None) -> AttemptResult:
    if reason == INTERRUPTED:
        return AttemptResult(Outcome.RELEASED, "Its worker was stopped.")
    if reason == TIMEOUT:
        return AttemptResult(Outcome.TIMEOUT, f"It timed out after {timeout:g}s.")
    if reason == SUPERVISOR_LOST:
        return AttemptResult(Outcome.FAILED, "Its supervisor was killed.")
    return AttemptResult(Outcome.EXPIRED)


def record_result(
    tx: Transaction, claimed: ClaimedTask, result: AttemptResult, delay_ms: int | None
) -> State | None:
    """Record the result, and return the task's new state. None if its lease was lost."""
    history.note(tx, claimed.task.seq, claimed.task.claims, **result.notes)
    if claimed.grant and claimed.usage:
        budgets.charge(tx, claimed.task.seq, claimed.task.claims, claimed.grant.payers, *claimed.usage)
    if (grant := claimed.grant) and result.outcome in accounts.COOLS_FOR:
        has_other = accounts.set_back(tx, grant.account, grant.others, result.outcome, result.resets_at)
        result = replace(result, hands_over=has_other)
    try:
        if result.on_branch:
            return _end_on_branch(tx, claimed, result, result.on_branch, delay_ms)
        return _end(tx, claimed, result, delay_ms)
    except StaleLease:
        return None


def _end(tx: Transaction, claimed: ClaimedTask, result: AttemptResult, delay_ms: int | None) -> State:
    match result.outcome:
        case Outcome.DONE:
            leases.ack(tx, claimed.lease, result.result, result.code)
            return State.DONE
        case Outcome.RELEASED:
            return leases.release(tx, claimed.lease, result.error)
        case Outcome.DEFERRED:
            return leases.defer(tx, claimed.lease, delay_ms)
        case Outcome.QUESTION:
            state = leases.snooze(tx, claimed.lease, Outcome.QUESTION, result.error, 0)
            questions.hold_if_open(tx, claimed.task)
            return state
        case Outcome.NO_REVIEWER:
            return _wait_for_reviewer(tx, claimed, result, delay_ms)
        case outcome if result.hands_over and times(tx, claimed.task.seq, outcome) < MOST_HANDOVERS:
            return leases.release(tx, claimed.lease, result.error, 0, outcome)
        case outcome if outcome in RETRY_LIMITS and (
            claimed.grant
            or outcome == Outcome.REJECTED
            or (result.on_branch and finished.get(tx, claimed.task.seq))
        ):
            error, delay_ms = result.error or _LEASE_RAN_OUT, 0 if outcome in _AT_ONCE else delay_ms
            return leases.snooze(tx, claimed.lease, outcome, error, delay_ms, result.final)
        case Outcome.EXPIRED:
            # If the fence lets this through, nobody cancelled the task or took it over.
            return leases.nack(tx, claimed.lease, _LEASE_RAN_OUT, delay_ms=0, outcome=Outcome.EXPIRED)
    return leases.nack(
        tx, claimed.lease, result.error, requeue=not result.final, delay_ms=delay_ms, outcome=result.outcome
    )


def _wait_for_reviewer(
    tx: Transaction, claimed: ClaimedTask, result: AttemptResult, delay_ms: int | None
) -> State:
    wait = result.wait or Wait(None, tx.now() + (_OUTAGE_MS if delay_ms is None else delay_ms))
    # A task that is set aside for a cool-down is claimed as soon as its author's account can work.
    is_held = wait.held_by not in (None, Waiting.COOLDOWN)
    delay = 0 if is_held else max((wait.until_ms or 0) - tx.now(), 0)
    state = leases.snooze(tx, claimed.lease, Outcome.NO_REVIEWER, result.error, delay)
    if is_held and wait.held_by:
        holds.set_aside(tx, claimed.task, wait.held_by, wait.until_ms)
    return state


def _end_on_branch(
    tx: Transaction, claimed: ClaimedTask, result: AttemptResult, on: OnBranch, delay_ms: int | None
) -> State:
    task, lease, goal_id = claimed.task, claimed.lease, claimed.task.goal_id or ""
    branches.lock(tx, goal_id)
    merge_queue.leave(tx, task, lease)
    holds.lift(tx, f"{holds.REPAIR}{goal_id}")
    if result.code:
        if merge_queue.accept(tx, task, lease, on.parent, result.result, result.code, on.sandboxed):
            return State.DONE
        return leases.release(tx, lease, "The goal's branch changed just before its turn.", 0, Outcome.WAITED)
    if result.outcome in (Outcome.WAITED, Outcome.BASE_FAILING):
        leases.release(tx, lease, result.error, 0, result.outcome)
        branch = branches.require(tx, goal_id)
        if result.outcome == Outcome.BASE_FAILING and branch.tip == on.parent and not branch.is_stale:
            holds.set_aside(tx, task, branches.red_base(goal_id), None)
        return State.QUEUED
    state = _end(tx, claimed, result, delay_ms)
    if result.repair:
        finished.ask_for_repair(tx, task.seq, result.repair)
    elif not on.keeps_work:
        finished.forget(tx, task.seq)
    return state
