"""A claimed task in a slot's hands, and the verdict on it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestra.errors import StaleLease
from orchestra.queue import history, leases
from orchestra.queue.task import Outcome, State, Task
from orchestra.store.engine import Transaction
from orchestra.workers.runner.guardian.protocol import GUARDIAN_LOST, INTERRUPTED, TIMEOUT

# A shorter lease could not be kept up on a busy machine.
SHORTEST_LEASE = 1.0


class Job:
    def __init__(self, task: Task, lease_seconds: float, claimed_at: float) -> None:
        self.task = task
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

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.claimed_at


@dataclass(frozen=True, slots=True)
class Verdict:
    outcome: Outcome
    error: str | None = None
    result: str | None = None
    code: leases.Code | None = None
    # Another attempt could end no better.
    final: bool = False
    notes: history.Notes = field(default_factory=lambda: history.Notes())


def verdict_on_stop(reason: str, timeout: float | None = None) -> Verdict:
    if reason == INTERRUPTED:
        return Verdict(Outcome.RELEASED, "Its worker was stopped.")
    if reason == TIMEOUT:
        return Verdict(Outcome.TIMEOUT, f"It timed out after {timeout:g}s.")
    if reason == GUARDIAN_LOST:
        return Verdict(Outcome.FAILED, "Its guardian was killed.")
    return Verdict(Outcome.EXPIRED)


def settle(tx: Transaction, job: Job, verdict: Verdict, delay_ms: int | None) -> State | None:
    """Record the verdict, and return the task's new state. None if the fence refused it."""
    history.note(tx, job.task.seq, job.task.claims, **verdict.notes)
    try:
        match verdict.outcome:
            case Outcome.DONE:
                leases.ack(tx, job.lease, verdict.result, verdict.code)
                return State.DONE
            case Outcome.RELEASED:
                return leases.release(tx, job.lease, verdict.error)
            case Outcome.DEFERRED:
                return leases.defer(tx, job.lease, delay_ms)
            case Outcome.EXPIRED:
                # If the fence lets this through, nobody cancelled the task or took it over.
                error = "The lease ran out: its worker froze or lost the database."
                return leases.nack(tx, job.lease, error, delay_ms=0, outcome=Outcome.EXPIRED)
        return leases.nack(
            tx,
            job.lease,
            verdict.error,
            requeue=not verdict.final,
            delay_ms=delay_ms,
            outcome=verdict.outcome,
        )
    except StaleLease:
        return None
