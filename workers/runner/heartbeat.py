"""The thread that keeps a worker's leases alive, and stops a job whose lease is gone."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Protocol

from orchestra.errors import StoreError
from orchestra.queue import leases, roster
from orchestra.queue.leases import CANCELLATIONS
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.runner.guardian.protocol import LEASE_LOST, TIMEOUT
from orchestra.workers.runner.job import Job

log = logging.getLogger("orchestra.worker")

TICK = 1.0
ROSTER_TTL_MS = 30_000
# After the machine wakes, its agents do not count as running until their leases are renewed. Claims wait.
WAKE_UP_TRUCE = 3 * TICK


class Beating(Protocol):
    """What the heartbeat needs of a slot."""

    job: Job | None

    def renewed(self, job: Job | None, seconds_left: float) -> None: ...


class Heartbeat:
    def __init__(
        self, database: Database, worker_id: str, idle_lease: float, check: Callable[[], None]
    ) -> None:
        self.slots: list[Beating] = []
        self._database = database
        self._worker_id = worker_id
        # How long a runner with no task may stay frozen in the write lock before its guardian kills it.
        self.idle_lease = max(idle_lease, 2 * TICK)
        self._check = check
        self._watch = database.watch(CANCELLATIONS)
        self._closing = False
        self._next_look = 0.0
        self._roster_due = time.monotonic() + ROSTER_TTL_MS / 3000
        self._clock_gap = time.time() - time.monotonic()
        self._truce_until = 0.0
        self._reading_clocks = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._watch.wake()
        self._thread.join()
        self._watch.close()

    def expect(self, moment: float) -> None:
        """A job needs attention at this moment."""
        if moment < self._next_look:
            self._watch.wake()

    def truce(self) -> float:
        """The seconds for which this worker must not claim, because the machine has just woken."""
        with self._reading_clocks:
            now = time.monotonic()
            gap, before = time.time() - now, self._clock_gap
            self._clock_gap = gap
            if gap - before > TICK:
                self._truce_until = now + WAKE_UP_TRUCE
            return max(self._truce_until - now, 0)

    def _run(self) -> None:
        rang = False
        while not self._closing:
            self._next_look = time.monotonic() + TICK
            try:
                self._beat(urgent=rang or self.truce() > 0)
                due = [min(job.renew_at, job.time_limit) for job in self._jobs()]
            except StoreError as error:
                log.warning("Cannot renew leases, and will try again: %s", error)
                due = [time.monotonic() + TICK / 4]
            rang = self._watch.wait(min([self._next_look, *due]) - time.monotonic())

    def _jobs(self) -> list[Job]:
        # A function cannot be killed, so one that has run out of time is left to lose its lease.
        return [job for slot in self.slots if (job := slot.job) and job.renew_at < float("inf")]

    def _beat(self, urgent: bool) -> None:
        now = time.monotonic()
        for job in self._jobs():
            if now >= job.time_limit:
                job.renew_at = float("inf")
                job.stop(TIMEOUT)
        jobs = self._jobs()
        if now >= self._roster_due or any(urgent or now >= job.renew_at for job in jobs):
            began, held = self._database.write(self._renew, jobs)
            self._roster_due = began + ROSTER_TTL_MS / 3000
            for job in jobs:
                if job.lease.token in held:
                    job.renew_at = began + job.lease_seconds / 3
                    job.deadline = began + job.lease_seconds
                    for slot in self.slots:
                        slot.renewed(job, job.deadline - time.monotonic())
                else:
                    job.renew_at = float("inf")
                    job.stop(LEASE_LOST)
            self._check()
        for slot in self.slots:
            slot.renewed(None, self.idle_lease)

    def _renew(self, tx: Transaction, jobs: list[Job]) -> tuple[float, set[int]]:
        # Read before the database reads its clock, so that a guardian's deadline is never the later one.
        began = time.monotonic()
        roster.beat(tx, self._worker_id, ROSTER_TTL_MS)
        held: set[int] = set()
        for seconds in {job.lease_seconds for job in jobs}:
            alike = [job.lease for job in jobs if job.lease_seconds == seconds]
            held |= leases.renew(tx, alike, round(seconds * 1000))
        return began, held
