"""Runs producers and workers, kills and freezes them at random, and then lets them finish."""

import sched
import signal
import time
from collections import Counter
from collections.abc import Callable
from random import Random

from orchestra.integrations.selftest import goal_workload, workload
from orchestra.integrations.selftest.child import Child
from orchestra.integrations.selftest.scratch import Scratch

PROCESS_COUNTS = {"worker": 4, "producer": 2, "straggler": 1, "goal worker": 3, "goal owner": 1, "user": 1}
_ACTORS = {
    "producer": workload.produce,
    "straggler": workload.write_after_expiry,
    "goal owner": goal_workload.submit_and_land,
    "user": goal_workload.commit_as_user,
}
_WORKERS = ("worker", "goal worker")
_STEPS_OF_GOALS = ("ended", "passed", "failed")
LEASE = 1.0
# How long anything may go without progress before it counts as stuck.
TIMEOUT_SECONDS = 90.0


class Chaos:
    def __init__(self, scratch: Scratch, seed: int) -> None:
        self.faults: Counter[str] = Counter()
        # Processes that failed or hung for a reason other than an injected fault.
        self.crashes: list[str] = []
        self._scratch = scratch
        self._random = Random(seed)
        self._children: list[Child] = []
        # The children that are frozen or have been told to exit.
        self._faulted: set[Child] = set()
        self._timers = sched.scheduler()
        self._steps_at_last_fault = 0
        self._landings_seen = 0

    def inject_fault(self) -> None:
        """Wait for a random moment, and cause one fault."""
        # Paced by the tasks, so that a slow machine still gets work done between faults.
        journal, deadline = self._scratch.journal, time.monotonic() + LEASE
        wanted = journal.count("started") + self._random.choice((0, 0, 1, 1))
        self._supervise_until(lambda: journal.count("started") >= wanted or time.monotonic() > deadline)
        moment = time.monotonic() + self._random.uniform(0, 0.1)
        self._supervise_until(lambda: time.monotonic() > moment)
        # A goal's task takes several steps, and has to get through some of them too.
        role, steps = "worker", journal.count(*_STEPS_OF_GOALS)
        if steps > self._steps_at_last_fault:
            role, self._steps_at_last_fault = "goal worker", steps
        if workers := [one for one in self._in_role(role) if one not in self._faulted]:
            faults = [self._kill_worker, self._freeze_past_lease, self._freeze_briefly, self._stop_worker]
            self._random.choices(faults, weights=(5, 2, 2, 1))[0](self._random.choice(workers))

    def finish(self) -> None:
        """End the faults, and let an undisturbed worker do what is left."""
        for child in self._children:
            child.send(signal.SIGTERM if child.role in _WORKERS else signal.SIGKILL)
            child.send(signal.SIGCONT)
        self._await_all()
        scratch = self._scratch
        self._children.append(Child.of_command(scratch, "gc"))
        self._await_all()
        self._children.append(Child.of_command(scratch, *self._worker_command(scratch.queue, 30)))
        self._children.append(Child(scratch, "goal owner", lambda: goal_workload.finish_goals(scratch)))
        self._await_all()
        self._children.append(Child.of_command(scratch, "gc"))
        self._await_all()

    def _disturb_landing(self) -> None:
        """Sometimes kill or freeze the goals' owner soon after it begins a landing."""

        def disturb() -> None:
            for owner in (one for one in self._in_role("goal owner") if one not in self._faulted):
                self._random.choice((self._kill, self._freeze_briefly))(owner)

        seen, self._landings_seen = self._landings_seen, self._scratch.journal.count("landing")
        if self._landings_seen > seen and self._random.random() < 0.5:
            self._later(0, LEASE, disturb)

    def _kill_worker(self, worker: Child) -> None:
        self._kill(worker)
        if not self._in_role("gc") and self._random.random() < 0.5:
            gc = Child.of_command(self._scratch, "gc")
            self._children.append(gc)
            if self._random.random() < 0.3:
                self._later(0, 0.2, lambda: self._freeze(gc, "frozen", 0.1, LEASE))
                self._later(LEASE + 0.2, LEASE + 0.5, lambda: self._kill(gc))
            else:
                self._later(0.02, 0.4, lambda: self._kill(gc))

    def _freeze_past_lease(self, worker: Child) -> None:
        self._freeze(worker, "frozen past its lease", 1.1 * LEASE, 2 * LEASE)

    def _freeze_briefly(self, worker: Child) -> None:
        self._freeze(worker, "frozen", 0.05, LEASE)

    def _stop_worker(self, worker: Child) -> None:
        self._signal(worker, signal.SIGTERM, "told to stop")

    def _kill(self, child: Child) -> None:
        self._signal(child, signal.SIGKILL, "killed")

    def _freeze(self, child: Child, how: str, least: float, most: float) -> None:
        def thaw() -> None:
            child.send(signal.SIGCONT)
            self._faulted.discard(child)

        self._signal(child, signal.SIGSTOP, how)
        self._later(least, most, thaw)

    def _signal(self, child: Child, number: int, how: str) -> None:
        if child.send(number):
            self.faults[f"{child.role} {how}"] += 1
            self._faulted.add(child)

    def _later(self, least: float, most: float, action: Callable[[], None]) -> None:
        self._timers.enter(self._random.uniform(least, most), 0, action)

    def _supervise_until(self, is_time: Callable[[], bool]) -> None:
        while not is_time():
            self._timers.run(blocking=False)
            self._reap()
            self._disturb_landing()
            for producer in self._in_role("producer"):
                if producer not in self._faulted and producer.is_frozen:
                    self._freeze(producer, "frozen in an enqueue", 0.05, 1.2 * LEASE)
            for role, count in PROCESS_COUNTS.items():
                if len(self._in_role(role)) < count:
                    self._children.append(self._start(role))
            time.sleep(0.02)

    def _start(self, role: str) -> Child:
        if role in _WORKERS:
            queue = self._scratch.queue if role == "worker" else self._scratch.goal_queue
            return Child.of_command(
                self._scratch, *self._worker_command(queue, LEASE), "--forever", role=role
            )
        random = Random(self._random.getrandbits(64))
        return Child(self._scratch, role, lambda: _ACTORS[role](self._scratch, random))

    def _worker_command(self, queue: str, lease: float) -> list[str]:
        slots = self._random.choice((1, 1, 2)) if lease == LEASE else 3
        flags = {"queue": queue, "count": slots, "lease": lease, "nack-delay": 50}
        return ["worker", *(f"--{name}={value}" for name, value in flags.items())]

    def _in_role(self, role: str) -> list[Child]:
        return [child for child in self._children if child.role == role]

    def _reap(self) -> None:
        for child in [child for child in self._children if child.exit_code is not None]:
            self._children.remove(child)
            self._faulted.discard(child)
            if child.exit_code == -signal.SIGALRM:
                self.faults["producer killed in an enqueue"] += 1
            elif child.exit_code not in (0, -signal.SIGKILL, -signal.SIGTERM):
                self.crashes.append(f"The {child.role} of pid {child.pid} exited with {child.exit_code}.")

    def _await_all(self) -> None:
        for child in self._children:
            finished = None
            while not child.wait(0 if finished is None else TIMEOUT_SECONDS):
                if finished == (finished := self._scratch.journal.count("finished", "ended")):
                    self.crashes.append(f"The {child.role} of pid {child.pid} hung.")
                    child.kill()
        self._reap()
