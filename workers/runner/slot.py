"""One of a worker's slots: settle the last task and claim the next, until there is no more to do."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from orchestra.clock import format_duration
from orchestra.errors import InvalidInput, SandboxUnavailable, StoreUnavailable
from orchestra.org import confinement
from orchestra.queue import admission, claiming, graph, history, leases, roster
from orchestra.queue.queue import Queue
from orchestra.queue.task import Outcome, State, Task
from orchestra.store.engine import Transaction, Watch
from orchestra.workers.runner.casting import Casting
from orchestra.workers.runner.functions import Functions
from orchestra.workers.runner.guardian.protocol import INTERRUPTED
from orchestra.workers.runner.heartbeat import Heartbeat
from orchestra.workers.runner.job import SHORTEST_LEASE, Job, Verdict, settle
from orchestra.workers.runner.output import log_path
from orchestra.workers.upkeep.disk import DiskWatch

if TYPE_CHECKING:
    from orchestra.workers.runner.commands import Commands

T = TypeVar("T")
log = logging.getLogger("orchestra.worker")

# How long a worker waits for its database to come back. Its work stays on disk for `gc` after that.
STORE_PATIENCE = 600.0
STORE_PATIENCE_WHEN_STOPPING = 10.0


@dataclass
class Shift:
    """What the slots of one run of a worker share."""

    queue: Queue
    entry: roster.WorkerEntry
    heartbeat: Heartbeat
    disk: DiskWatch
    stopping: threading.Event
    functions: Functions | None
    has_command: bool
    casting: Casting
    open_commands: Callable[[str], "Commands"]
    lease: float | None
    retry_delay_ms: int | None
    # Seconds to stay once the queue has nothing more.
    patience: float
    drained: bool = False


class Slot:
    def __init__(self, shift: Shift, name: str) -> None:
        self.job: Job | None = None
        self._shift = shift
        self._name = name
        self._database = shift.queue.database
        self._commands: Commands | None = None
        self._watch: Watch | None = None
        self._idle_since = 0.0
        self._changing_job = threading.Lock()

    def run(self) -> None:
        try:
            if not self._shift.functions:
                self._open_commands()
            self._clear_after_dead_runners()
            job = self._wait_for_job()
            while job:
                job = self._finish(job, self._work_on(job)) or self._wait_for_job()
            self._clear_after_dead_runners()
        finally:
            with self._changing_job:
                commands, self._commands, self.job = self._commands, None, None
            if commands:
                commands.close()

    def interrupt(self) -> None:
        if job := self.job:
            job.stop(INTERRUPTED)
        self.wake()

    def wake(self) -> None:
        if watch := self._watch:
            watch.wake()

    def renewed(self, job: Job | None, seconds_left: float) -> None:
        """Pass a new deadline on to the guardian, unless it was meant for what the slot held before."""
        with self._changing_job:
            if self._commands and job is self.job:
                self._commands.renewed(seconds_left)

    def _runs_command(self, task: Task) -> bool:
        return bool(task.spec and (task.spec.run or task.spec.prompt)) or not self._shift.functions

    def _open_commands(self) -> "Commands":
        if self._commands is None:
            commands = self._shift.open_commands(self._name)
            commands.renewed(self._shift.heartbeat.idle_lease)
            self._commands = commands
        return self._commands

    def _clear_after_dead_runners(self) -> None:
        if self._commands and not self._shift.stopping.is_set():
            self._persist_step(self._commands.clear_after_dead_runners)

    def _work_on(self, job: Job) -> Verdict:
        shift, task = self._shift, job.task
        if shift.stopping.is_set():
            return Verdict(Outcome.RELEASED, "Its worker was stopped.")
        if shift.functions and not self._runs_command(task):
            if confinement.of(task).sandbox:
                return Verdict(
                    Outcome.FAILED, "It needs a sandbox, and a function cannot have one.", final=True
                )
            if shift.functions.timeout:
                job.time_limit = job.claimed_at + shift.functions.timeout
                shift.heartbeat.expect(job.time_limit)
            return shift.functions.run(job)
        if not (job.permit or shift.has_command or (task.spec and (task.spec.run or task.spec.prompt))):
            no_command = Verdict(Outcome.RELEASED, "Its worker had no command.")
            self._persist(lambda tx: settle(tx, job, no_command, None))
            raise InvalidInput(
                f"Task {task.name} names nothing to run. Give the worker a command after `--`, or --agent."
            )
        log.info("%s started %s (attempt %d of %d)", self._name, task.name, task.attempts, task.max_attempts)
        try:
            return self._open_commands().run(job)
        except SandboxUnavailable as error:
            no_sandbox = Verdict(Outcome.RELEASED, str(error))
            self._persist(lambda tx: settle(tx, job, no_sandbox, None))
            raise

    def _finish(self, job: Job, verdict: Verdict) -> Job | None:
        """Settling and claiming share a transaction, which halves the writes to disk."""

        def settle_and_claim(tx: Transaction) -> tuple[State | None, Job | None]:
            return settle(tx, job, verdict, self._shift.retry_delay_ms), self._claim(tx)

        self._persist_step(self._shift.disk.look)
        state, following = self._persist(settle_and_claim)
        self._hold(following)
        if commands := self._commands:
            self._persist_step(lambda: commands.tidy(accepted=state == State.DONE))
        if log.isEnabledFor(logging.INFO):
            log.info("%s %s", self._name, _report(job, verdict, state))
        return following

    def _claim(self, tx: Transaction) -> Job | None:
        shift = self._shift
        if shift.stopping.is_set() or shift.drained or shift.heartbeat.truce() or shift.disk.pause():
            return None
        began = time.monotonic()
        lease_ms = None if shift.lease is None else round(shift.lease * 1000)
        queue, casting = shift.queue.name, shift.casting
        task = None if casting.takes_payloads else claiming.claim_if_plain(tx, queue, self._name, lease_ms)
        claimed = (task, None) if task else admission.claim(tx, queue, self._name, lease_ms, casting.offer)
        if claimed is None:
            return None
        task, permit = claimed
        if self._runs_command(task):
            path = str(log_path(shift.queue.home, task))
            history.note(tx, task.seq, task.claims, host=shift.entry.host, log=path)
        job = Job(task, shift.lease or task.lease, began, permit)
        if not shift.lease and task.lease < SHORTEST_LEASE:
            leases.renew(tx, [job.lease], round(job.lease_seconds * 1000))
        return job

    def _hold(self, job: Job | None) -> None:
        with self._changing_job:
            self.job = job
        if job:
            self._shift.heartbeat.expect(job.renew_at)

    def _wait_for_job(self) -> Job | None:
        shift = self._shift
        self._idle_since = time.monotonic()
        with self._database.watch(graph.topic(shift.queue.name)) as self._watch:
            while not (shift.stopping.is_set() or shift.drained):
                self._persist_step(shift.disk.look)
                job, pause = self._persist(self._claim_or_plan_wait)
                if job:
                    self._hold(job)
                    return job
                if pause is None:
                    shift.drained = True
                elif not self._watch.wait(shift.heartbeat.truce() or shift.disk.pause() or pause):
                    self._clear_after_dead_runners()
        return None

    def _claim_or_plan_wait(self, tx: Transaction) -> tuple[Job | None, float | None]:
        """A job; or how long to wait for one; or neither, when it is time to leave."""
        shift = self._shift
        if job := self._claim(tx):
            return job, None
        pause = claiming.seconds_until_due(tx, shift.queue.name)
        if shift.patience == float("inf"):
            return None, pause
        if graph.can_go_on(tx, shift.queue.name):
            self._idle_since = time.monotonic()
            return None, pause
        if (left := self._idle_since + shift.patience - time.monotonic()) > 0:
            return None, min(pause, left)
        # In the same transaction, so that whoever adds work next sees that this worker will not take it.
        roster.leave(tx, shift.entry)
        tx.notify(graph.topic(shift.queue.name))
        return None, None

    def _persist(self, work: Callable[[Transaction], T]) -> T:
        return self._persist_step(lambda: self._database.write(work))

    def _persist_step(self, step: Callable[[], T]) -> T:
        return persist(step, self._name, self._shift.stopping.is_set)


def persist(step: Callable[[], T], name: str, is_stopping: Callable[[], bool] = lambda: False) -> T:
    """Wait for a database that is locked, full or restarting."""
    began, pause = time.monotonic(), 0.1
    while True:
        try:
            return step()
        except StoreUnavailable as error:
            patience = STORE_PATIENCE_WHEN_STOPPING if is_stopping() else STORE_PATIENCE
            if time.monotonic() - began > patience:
                raise
            log.warning("%s will try again: %s", name, error)
            time.sleep(pause)
            pause = min(pause * 2, 2)


def _report(job: Job, verdict: Verdict, state: State | None) -> str:
    name, took = job.task.name, format_duration(job.seconds)
    if state is None:
        return f"no longer holds {name}: it was cancelled, or its lease ran out"
    if state == State.DONE:
        return f"finished {name} in {took}"
    reason = (verdict.error or "").partition("\n")[0]
    return f"left {name} {state} after {took} ({verdict.outcome}). {reason}".strip()
