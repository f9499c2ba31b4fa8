"""One of a worker's slots: claim a task, run it and record its result, until there is no more to do."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from orchestra.clock import format_duration
from orchestra.errors import INTERRUPTED, InvalidInput, SandboxUnavailable, StoreUnavailable
from orchestra.org import confinement
from orchestra.queue import admission, claiming, graph, history, leases, worker_registry
from orchestra.queue.claimed import SHORTEST_LEASE, AttemptResult, ClaimedTask, record_result, result_on_stop
from orchestra.queue.queue import Queue
from orchestra.queue.task import Outcome, State, Task
from orchestra.store.engine import Transaction, Watch
from orchestra.workers.worker.disk import DiskWatch
from orchestra.workers.worker.heartbeat import Heartbeat
from orchestra.workers.worker.output import log_path
from orchestra.workers.worker.task_options import TaskOptions
from orchestra.workers.worker.work.function import Functions

if TYPE_CHECKING:
    from orchestra.workers.worker.executor import Executor

T = TypeVar("T")
log = logging.getLogger("orchestra.worker")

# How long a worker waits for its database to come back. Its work stays on disk for `gc` after that.
STORE_TIMEOUT = 600.0
STORE_TIMEOUT_WHEN_STOPPING = 10.0


@dataclass
class WorkerContext:
    """What the slots of one run of a worker share."""

    queue: Queue
    entry: worker_registry.WorkerEntry
    heartbeat: Heartbeat
    disk: DiskWatch
    stopping: threading.Event
    functions: Functions | None
    has_command: bool
    task_options: TaskOptions
    open_executor: Callable[[str], "Executor"]
    lease: float | None
    retry_delay_ms: int | None
    # Seconds to stay once the queue has nothing more.
    idle_timeout: float
    drained: bool = False


class Slot:
    def __init__(self, context: WorkerContext, name: str) -> None:
        self.claimed: ClaimedTask | None = None
        self._context = context
        self._name = name
        self._database = context.queue.database
        self._executor: Executor | None = None
        self._watch: Watch | None = None
        self._idle_since = 0.0
        self._changing_task = threading.Lock()
        # The last task's branches are made, and its folder removed, while the next one begins.
        self._background = ThreadPoolExecutor(1)
        self._tidying: Future[None] | None = None

    def run(self) -> None:
        try:
            if not self._context.functions:
                self._open_executor()
            self._recover_dead_attempts()
            claimed = self._wait_for_task()
            while claimed:
                claimed = self._finish(claimed, self._work_on(claimed)) or self._wait_for_task()
            self._recover_dead_attempts()
        finally:
            self._background.shutdown()
            with self._changing_task:
                executor, self._executor, self.claimed = self._executor, None, None
            if executor:
                executor.close()

    def interrupt(self) -> None:
        if claimed := self.claimed:
            claimed.stop(INTERRUPTED)
        self.wake()

    def wake(self) -> None:
        if watch := self._watch:
            watch.wake()

    def renewed(self, claimed: ClaimedTask | None, seconds_left: float) -> None:
        """Pass a new deadline on to the supervisor, unless it was meant for what the slot held before."""
        with self._changing_task:
            if self._executor and claimed is self.claimed:
                self._executor.renewed(seconds_left)

    def _runs_command(self, task: Task) -> bool:
        return _has_own_work(task) or not self._context.functions

    def _open_executor(self) -> "Executor":
        if self._executor is None:
            executor = self._context.open_executor(self._name)
            executor.renewed(self._context.heartbeat.idle_lease)
            self._executor = executor
        return self._executor

    def _recover_dead_attempts(self) -> None:
        if self._executor and not self._context.stopping.is_set():
            self._with_retries(self._executor.recover_dead_attempts)

    def _work_on(self, claimed: ClaimedTask) -> AttemptResult:
        context, task = self._context, claimed.task
        if context.stopping.is_set():
            return result_on_stop(INTERRUPTED)
        if context.functions and not self._runs_command(task):
            if confinement.of(task).sandbox:
                return AttemptResult(
                    Outcome.FAILED, "It needs a sandbox, and a function cannot have one.", final=True
                )
            if context.functions.timeout:
                claimed.time_limit = claimed.claimed_at + context.functions.timeout
                context.heartbeat.expect(claimed.time_limit)
            return context.functions.run(claimed)
        try:
            if task.is_pipeline_function:
                raise InvalidInput(
                    f"Task {task.name} is a pipeline's function. Run its Python program again."
                )
            if not (claimed.grant or context.has_command or _has_own_work(task)):
                fix = "Give the worker a command after `--`, or --agent."
                raise InvalidInput(f"Task {task.name} names nothing to run. {fix}")
            log.info(
                "%s started %s (attempt %d of %d)", self._name, task.name, task.attempts, task.max_attempts
            )
            return self._open_executor().run(claimed)
        except (InvalidInput, SandboxUnavailable) as error:
            # The fault is this worker's. It gives the task back, and stops.
            released = AttemptResult(Outcome.RELEASED, str(error))
            self._write_with_retries(lambda tx: record_result(tx, claimed, released, None))
            raise

    def _finish(self, claimed: ClaimedTask, result: AttemptResult) -> ClaimedTask | None:
        """One transaction records the result and claims the next task, to halve the writes to disk."""

        def record_and_claim(tx: Transaction) -> tuple[State | None, ClaimedTask | None]:
            return record_result(tx, claimed, result, self._context.retry_delay_ms), self._claim(tx)

        self._with_retries(self._context.disk.look)
        state, following = self._write_with_retries(record_and_claim)
        self._hold(following)
        if executor := self._executor:
            rest = self._with_retries(lambda: executor.tidy(accepted=state == State.DONE))
            self._finish_tidying()
            if rest:
                self._tidying = self._background.submit(self._with_retries, rest)
            if not following:
                self._finish_tidying()
        if log.isEnabledFor(logging.INFO):
            log.info("%s %s", self._name, _report(claimed, result, state))
        return following

    def _finish_tidying(self) -> None:
        tidying, self._tidying = self._tidying, None
        if tidying:
            tidying.result()

    def _claim(self, tx: Transaction) -> ClaimedTask | None:
        context = self._context
        if (
            context.stopping.is_set()
            or context.drained
            or context.heartbeat.wake_grace()
            or context.disk.pause()
        ):
            return None
        began = time.monotonic()
        lease_ms = None if context.lease is None else round(context.lease * 1000)
        queue, task_options = context.queue.name, context.task_options
        task = (
            None if task_options.takes_payloads else claiming.claim_if_plain(tx, queue, self._name, lease_ms)
        )
        admitted = (
            (task, None) if task else admission.claim(tx, queue, self._name, lease_ms, task_options.offer)
        )
        if admitted is None:
            return None
        task, grant = admitted
        if self._runs_command(task):
            path = str(log_path(context.queue.home, task))
            history.note(tx, task.seq, task.claims, host=context.entry.host, log=path)
        claimed = ClaimedTask(self._database, task, context.lease or task.lease, began, grant)
        if not context.lease and task.lease < SHORTEST_LEASE:
            leases.renew(tx, [claimed.lease], round(claimed.lease_seconds * 1000))
        return claimed

    def _hold(self, claimed: ClaimedTask | None) -> None:
        with self._changing_task:
            self.claimed = claimed
        if claimed:
            self._context.heartbeat.expect(claimed.renew_at)

    def _wait_for_task(self) -> ClaimedTask | None:
        context = self._context
        self._idle_since = time.monotonic()
        with self._database.watch(graph.topic(context.queue.name)) as self._watch:
            while not (context.stopping.is_set() or context.drained):
                self._with_retries(context.disk.look)
                claimed, pause = self._write_with_retries(self._claim_or_plan_wait)
                if claimed:
                    self._hold(claimed)
                    return claimed
                if pause is None:
                    context.drained = True
                elif not self._watch.wait(context.heartbeat.wake_grace() or context.disk.pause() or pause):
                    self._recover_dead_attempts()
        return None

    def _claim_or_plan_wait(self, tx: Transaction) -> tuple[ClaimedTask | None, float | None]:
        """A task; or how long to wait for one; or neither, when it is time to leave."""
        context = self._context
        if claimed := self._claim(tx):
            return claimed, None
        pause = claiming.seconds_until_due(tx, context.queue.name)
        if context.idle_timeout == float("inf"):
            return None, pause
        if graph.can_go_on(tx, context.queue.name):
            self._idle_since = time.monotonic()
            return None, pause
        if (left := self._idle_since + context.idle_timeout - time.monotonic()) > 0:
            return None, min(pause, left)
        # In the same transaction, so that whoever adds work next sees that this worker will not take it.
        worker_registry.leave(tx, context.entry)
        tx.notify(graph.topic(context.queue.name))
        return None, None

    def _write_with_retries(self, work: Callable[[Transaction], T]) -> T:
        return self._with_retries(lambda: self._database.write(work))

    def _with_retries(self, step: Callable[[], T]) -> T:
        return retry_while_unavailable(step, self._name, self._context.stopping.is_set)


def retry_while_unavailable(
    step: Callable[[], T], name: str, is_stopping: Callable[[], bool] = lambda: False
) -> T:
    """Wait for a database that is locked, full or restarting."""
    began, pause = time.monotonic(), 0.1
    while True:
        try:
            return step()
        except StoreUnavailable as error:
            if time.monotonic() - began > (STORE_TIMEOUT_WHEN_STOPPING if is_stopping() else STORE_TIMEOUT):
                raise
            log.warning("%s will try again: %s", name, error)
            time.sleep(pause)
            pause = min(pause * 2, 2)


def _has_own_work(task: Task) -> bool:
    return bool(task.spec and (task.spec.run or task.spec.prompt))


def _report(claimed: ClaimedTask, result: AttemptResult, state: State | None) -> str:
    name, took = claimed.task.name, format_duration(claimed.seconds)
    if state is None:
        return f"no longer holds {name}: it was cancelled, or its lease ran out"
    if state == State.DONE:
        return f"finished {name} in {took}"
    reason = (result.error or "").partition("\n")[0]
    return f"left {name} {state} after {took} ({result.outcome}). {reason}".strip()
