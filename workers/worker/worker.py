"""A worker: N slots on one queue, with their heartbeat."""

import logging
import os
import re
import signal
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, TypeVar, Unpack

from orchestra import compat
from orchestra.clock import to_ms
from orchestra.errors import InvalidInput, StoreError, StoreUnavailable, Unauthenticated
from orchestra.org import tokens
from orchestra.org.authority import Caller, Right
from orchestra.queue import worker_registry
from orchestra.queue.claimed import SHORTEST_LEASE
from orchestra.queue.queue import Queue
from orchestra.workers.worker.disk import DiskWatch
from orchestra.workers.worker.heartbeat import REGISTRY_TTL_MS, Heartbeat
from orchestra.workers.worker.options import WorkerOptions, check_options, command_options
from orchestra.workers.worker.slot import Slot, WorkerContext, retry_while_unavailable
from orchestra.workers.worker.task_options import TaskOptions
from orchestra.workers.worker.work.function import Functions, Handler

if TYPE_CHECKING:
    from orchestra.workers.worker.executor import Executor

T = TypeVar("T")
log = logging.getLogger("orchestra.worker")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_UNDER_NOHUP = (signal.SIGHUP, signal.SIG_IGN)
# The driver gives no code for a connection that was refused, only the server's words.
_WRONG_URL = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied"
)


def when_database_answers(first_use: Callable[[], T]) -> T:
    """For a worker that is starting. It waits for a restart, but not for a login or a name that is wrong."""

    def step() -> T:
        try:
            return first_use()
        except StoreUnavailable as error:
            if _WRONG_URL.search(str(error)):
                raise StoreError(str(error)) from None
            raise

    return retry_while_unavailable(step, "The worker")


class Worker:
    """Runs a queue's tasks.

    `work` is a function of the task (sync or async), a list of arguments, or a line for the shell.
    A task with a spec runs its own command or prompt instead, so `work` may be left out.
    """

    def __init__(
        self,
        queue: Queue,
        work: Handler | Sequence[str] | str | None = None,
        *,
        caller: Caller | None = None,
        **options: Unpack[WorkerOptions],
    ) -> None:
        check_options(options)
        self._queue = queue
        self._options = options
        self._caller = caller or Caller()
        self._caller.require(Right.WRITE, "Running a worker")
        self._caller.require_queue(queue.name)
        self._handler = work if callable(work) else None
        self._command_options = command_options(None if callable(work) else work, options)
        if self._handler and options.get("agent"):
            raise InvalidInput("A worker has an agent or a function, not both.")
        if self._handler and self._command_options.defaults.is_sandboxed:
            raise InvalidInput("A function runs in the worker's own process, so it cannot have a sandbox.")
        self._task_options = TaskOptions(queue.home, self._command_options, self._caller.token_id)
        if agent := options.get("agent"):
            from orchestra.workers.worker.accounts import check_agent

            check_agent(queue, self._command_options, agent, self._caller.token_id)
        self._stopping = threading.Event()
        self._slots: list[Slot] = []

    def stop(self) -> None:
        """From any thread: end running commands, save their work, and give their tasks back."""
        self._stopping.set()
        for slot in self._slots:
            slot.interrupt()

    def run(self) -> None:
        """Work until nothing in the queue can become ready without a person, or until stopped.

        On the main thread, SIGINT, SIGTERM and SIGHUP stop it, and then have their usual effect.
        """
        options, database = self._options, self._queue.database
        name, count = options.get("name") or f"worker-{os.getpid()}", options.get("count", 1)
        pane_id = self._caller.pane_id if compat.read(os.environ, "ORCHESTRA_PANE_ID") else None
        entry = worker_registry.WorkerEntry(
            uuid.uuid4().hex, name, self._queue.name, count, worker_registry.this_host(), os.getpid(), pane_id
        )
        lease, retry_delay = options.get("lease"), options.get("retry_delay")
        with ExitStack() as stack:
            stack.enter_context(self._stopped_by_signals())
            retry_while_unavailable(
                lambda: database.write(worker_registry.join, entry, REGISTRY_TTL_MS),
                name,
                self._stopping.is_set,
            )
            # The work is over by then, so it waits no longer than a worker that was stopped.
            stack.callback(
                retry_while_unavailable,
                lambda: database.write(worker_registry.leave, entry),
                name,
                lambda: True,
            )
            heartbeat = stack.enter_context(
                closing(Heartbeat(database, entry.id, lease or 30, self._check_token))
            )
            functions = self._handler and Functions(self._handler, options.get("timeout"))
            context = WorkerContext(
                queue=self._queue,
                entry=entry,
                heartbeat=heartbeat,
                disk=DiskWatch(self._queue, entry, self._command_options.cwd, options.get("min_free")),
                stopping=self._stopping,
                functions=stack.enter_context(closing(functions)) if functions else None,
                has_command=self._command_options.argv is not None,
                task_options=self._task_options,
                open_executor=self._open_executor,
                lease=lease and max(lease, SHORTEST_LEASE),
                retry_delay_ms=None if retry_delay is None else to_ms("retry_delay", retry_delay),
                idle_timeout=float("inf") if options.get("forever") else options.get("retry_window", 0),
            )
            self._slots = [Slot(context, name if count == 1 else f"{name}-{n}") for n in range(1, count + 1)]
            heartbeat.slots = list(self._slots)
            self._run_slots()

    def _run_slots(self) -> None:
        errors: list[BaseException] = []

        def run(slot: Slot) -> None:
            try:
                slot.run()
            except BaseException as error:
                errors.append(error)
                self.stop()
            for other in self._slots:
                other.wake()

        threads = [threading.Thread(target=run, args=[slot], daemon=True) for slot in self._slots]
        for thread in threads:
            thread.start()
        for thread in threads:
            # A signal may land on another thread, and is handled only when this one runs.
            while thread.is_alive():
                thread.join(0.5)
        if errors:
            raise errors[0]

    def _open_executor(self, slot_name: str) -> "Executor":
        from orchestra.workers.worker.executor import Executor

        return Executor(
            self._queue, self._command_options, self._task_options, self._caller, slot_name, self._stopping
        )

    def _check_token(self) -> None:
        try:
            if self._caller.token_id:
                self._queue.database.read(tokens.holder, self._caller.token_id)
        except Unauthenticated as error:
            log.warning("Stopping: %s", error)
            self.stop()

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        received: list[int] = []

        def on_signal(number: int, _: object) -> None:
            received.append(number)
            if received.count(signal.SIGINT) > 1:
                raise KeyboardInterrupt
            # Not from here: the code that this interrupted may hold a lock that stopping needs.
            threading.Thread(target=self.stop, daemon=True).start()

        wanted = [number for number in STOP_SIGNALS if (number, signal.getsignal(number)) != _UNDER_NOHUP]
        before = {number: signal.signal(number, on_signal) for number in wanted}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
