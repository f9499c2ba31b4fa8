"""The thread that keeps a worker's leases alive, and stops a task whose lease is gone."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Protocol

from orchestra.errors import LEASE_LOST, TIMEOUT, StoreError
from orchestra.queue import leases, worker_registry
from orchestra.queue.claimed import ClaimedTask
from orchestra.queue.leases import CANCELLATIONS
from orchestra.store.database import Database
from orchestra.store.engine import Transaction

log = logging.getLogger("orchestra.worker")

TICK = 1.0
REGISTRY_TTL_MS = 30_000
# After the machine wakes, its agents do not count as running until their leases are renewed. Claims wait.
WAKE_GRACE = 3 * TICK


class LeaseHolder(Protocol):
    """What the heartbeat needs of a slot."""

    claimed: ClaimedTask | None

    def renewed(self, claimed: ClaimedTask | None, seconds_left: float) -> None: ...


class Heartbeat:
    def __init__(
        self, database: Database, worker_id: str, idle_lease: float, check: Callable[[], None]
    ) -> None:
        self.slots: list[LeaseHolder] = []
        self._database = database
        self._worker_id = worker_id
        # How long a worker with no task may stay frozen in the write lock before its supervisor kills it.
        self.idle_lease = max(idle_lease, 2 * TICK)
        self._check = check
        self._watch = database.watch(CANCELLATIONS)
        self._closing = False
        self._next_look = 0.0
        self._registry_due = time.monotonic() + REGISTRY_TTL_MS / 3000
        self._clock_gap = time.time() - time.monotonic()
        self._wake_grace_until = 0.0
        self._reading_clocks = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._watch.wake()
        self._thread.join()
        self._watch.close()

    def expect(self, moment: float) -> None:
        """A task needs attention at this moment."""
        if moment < self._next_look:
            self._watch.wake()

    def wake_grace(self) -> float:
        """The seconds for which this worker must not claim, because the machine has just woken."""
        with self._reading_clocks:
            now = time.monotonic()
            gap, before = time.time() - now, self._clock_gap
            self._clock_gap = gap
            if gap - before > TICK:
                self._wake_grace_until = now + WAKE_GRACE
            return max(self._wake_grace_until - now, 0)

    def _run(self) -> None:
        rang = False
        while not self._closing:
            self._next_look = time.monotonic() + TICK
            try:
                self._beat(urgent=rang or self.wake_grace() > 0)
                due = [min(claimed.renew_at, claimed.time_limit) for claimed in self._jobs()]
            except StoreError as error:
                log.warning("Cannot renew leases, and will try again: %s", error)
                due = [time.monotonic() + TICK / 4]
            rang = self._watch.wait(min([self._next_look, *due]) - time.monotonic())

    def _jobs(self) -> list[ClaimedTask]:
        # A function cannot be killed, so one that has run out of time is left to lose its lease.
        return [
            claimed for slot in self.slots if (claimed := slot.claimed) and claimed.renew_at < float("inf")
        ]

    def _beat(self, urgent: bool) -> None:
        now = time.monotonic()
        for claimed in self._jobs():
            if now >= claimed.time_limit:
                claimed.renew_at = float("inf")
                claimed.stop(TIMEOUT)
        jobs = self._jobs()
        if now >= self._registry_due or any(urgent or now >= claimed.renew_at for claimed in jobs):
            began, held = self._database.write(self._renew, jobs)
            self._registry_due = began + REGISTRY_TTL_MS / 3000
            for claimed in jobs:
                if claimed.lease.token in held:
                    claimed.renew_at = began + claimed.lease_seconds / 3
                    claimed.deadline = began + claimed.lease_seconds
                    for slot in self.slots:
                        slot.renewed(claimed, claimed.deadline - time.monotonic())
                else:
                    claimed.renew_at = float("inf")
                    claimed.stop(LEASE_LOST)
            self._check()
        for slot in self.slots:
            slot.renewed(None, self.idle_lease)

    def _renew(self, tx: Transaction, jobs: list[ClaimedTask]) -> tuple[float, set[int]]:
        # Read before the database reads its clock, so that a supervisor's deadline is never the later one.
        began = time.monotonic()
        worker_registry.beat(tx, self._worker_id, REGISTRY_TTL_MS)
        held: set[int] = set()
        for seconds in {claimed.lease_seconds for claimed in jobs}:
            alike = [claimed.lease for claimed in jobs if claimed.lease_seconds == seconds]
            held |= leases.renew(tx, alike, round(seconds * 1000))
        return began, held
