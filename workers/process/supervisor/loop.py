"""The supervisor's one loop: it serves the worker's requests, and decides when processes must end."""

import contextlib
import math
import os
import selectors
import signal
import sys
import time

from orchestra import locks
from orchestra.errors import INTERRUPTED, LEASE_LOST, TIMEOUT
from orchestra.workers.process.supervisor.children import Children
from orchestra.workers.process.supervisor.protocol import (
    NOTICE,
    ON_REQUEST,
    Begin,
    Channel,
    Disconnected,
    ExitStatus,
    Finish,
    Finished,
    Message,
    Run,
    Started,
)
from orchestra.workers.process.supervisor.record import MARK, ProcessRecord
from orchestra.workers.process.supervisor.spawn import CannotStart

POLL_SECONDS = 1.0
# A signal that is sent to both may reach the supervisor this much later than the command.
SIGNAL_DELAY_SECONDS = 0.25

_INTERRUPTS = (signal.SIGTERM, signal.SIGHUP)
_INTERRUPTED_CODES = {code for number in _INTERRUPTS for code in (-number, 128 + number)}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class SupervisorLoop:
    def __init__(self, worker: int, channel: Channel, notices: int, write_lock: str | None) -> None:
        self._worker = worker
        self._channel = channel
        self._notices = notices
        self._write_lock = write_lock
        self._deadline = math.inf
        self._last_stopped = 0
        self._attempt: int | None = None
        self._held: list[int] = []
        self._record: ProcessRecord | None = None
        self._record_due = math.inf
        self._stopped: str | None = None
        self._interrupted = False
        self._run: Run | None = None
        self._run_deadline = math.inf
        self._wakeups = self._catch_signals()
        self._is_subreaper = _become_subreaper()
        self._children = Children(adopts_orphans=self._is_subreaper)
        self._selector = selectors.DefaultSelector()
        os.set_blocking(notices, False)
        for source in (channel.connection, notices, self._wakeups):
            self._selector.register(source, selectors.EVENT_READ)

    def serve(self) -> None:
        try:
            # A child that the worker forked keeps the socket open, so the parent's pid is checked too.
            with contextlib.suppress(Disconnected):
                while os.getppid() == self._worker:
                    self._step()
        finally:
            self._end_attempt()

    def _step(self) -> None:
        ready = [key.fileobj for key, _ in self._selector.select(self._select_timeout())]
        if self._wakeups in ready:
            os.read(self._wakeups, 4096)
        for request, descriptors in self._channel.receive() if self._channel.connection in ready else ():
            self._serve(request, descriptors)
        self._children.reap()
        self._stop_if_due()
        if time.monotonic() >= self._record_due:
            self._update_record()
        if self._run and (self._stopped or self._children.exit_code is not None):
            self._finish_command(self._run, timed_out=False)
        elif self._run and time.monotonic() >= self._run_deadline:
            self._finish_command(self._run, timed_out=True)

    def _select_timeout(self) -> float:
        now = time.monotonic()
        wake = min(self._run_deadline, self._record_due, now + (3600 if self._is_subreaper else POLL_SECONDS))
        if now < self._deadline or (self._attempt and not self._stopped):
            wake = min(wake, self._deadline)
        elif self._write_lock:
            wake = min(wake, now + POLL_SECONDS)
        return wake - now

    def _serve(self, request: Message, descriptors: list[int]) -> None:
        match request:
            case Begin(attempt):
                self._attempt, self._held = attempt, descriptors
                self._record = ProcessRecord(descriptors[0]) if descriptors else None
                self._stopped, self._interrupted = None, False
            case Run():
                self._stop_if_due()
                reply = (
                    ExitStatus(stopped=self._stopped) if self._stopped else self._start(request, descriptors)
                )
                self._channel.send(reply)
                _close(descriptors)
            case Finish():
                self._end_attempt()
                self._channel.send(Finished())

    def _end_attempt(self) -> None:
        self._children.end_all()
        if self._record:
            self._record.clear()
        _close(self._held)
        self._attempt, self._held, self._record, self._record_due = None, [], None, math.inf

    def _update_record(self) -> None:
        if self._record:
            self._record.update(self._children.running_command)
            self._record_due = time.monotonic() + POLL_SECONDS

    def _start(self, run: Run, descriptors: list[int]) -> Started | ExitStatus:
        if self._record:
            run = run._replace(env=run.env | {MARK: self._record.mark})
        try:
            pid = self._children.start(run, descriptors)
        except CannotStart as error:
            return ExitStatus(error=str(error))
        self._update_record()
        self._run = run
        self._run_deadline = math.inf if run.timeout is None else time.monotonic() + run.timeout
        return Started(pid)

    def _finish_command(self, run: Run, timed_out: bool) -> None:
        if not self._stopped and (timed_out or not run.keep_children):
            self._children.end_command()
        if not self._stopped and not timed_out:
            if self._children.exit_code in _INTERRUPTED_CODES:
                self._await_interrupt()
            self._stop_if_due()
        self._run, self._run_deadline = None, math.inf
        self._channel.send(ExitStatus(self._children.exit_code, TIMEOUT if timed_out else self._stopped))

    def _await_interrupt(self) -> None:
        deadline = time.monotonic() + SIGNAL_DELAY_SECONDS
        while not self._interrupted and time.monotonic() < deadline:
            time.sleep(0.005)

    def _stop_if_due(self) -> None:
        """End the attempt's processes if the worker asked, the lease lapsed or a signal came."""
        # The time is taken first, so that every renewal sent before it counts.
        now = time.monotonic()
        stop_requested = self._read_notices()
        lapsed = now >= self._deadline
        if lapsed and self._write_lock:
            _kill_if_frozen_in_lock(self._worker, self._write_lock)
        if self._attempt and not self._stopped and (stop_requested or lapsed or self._interrupted):
            self._stopped = ON_REQUEST if stop_requested else LEASE_LOST if lapsed else INTERRUPTED
            self._children.end_all()

    def _read_notices(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            while notices := os.read(self._notices, 256 * NOTICE.size):
                self._deadline, self._last_stopped = NOTICE.unpack(notices[-NOTICE.size :])
        return self._last_stopped == self._attempt

    def _catch_signals(self) -> int:
        """Returns a descriptor that each signal makes readable."""

        def note(number: int, _frame: object) -> None:
            if number in _INTERRUPTS:
                self._interrupted = True

        wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        # Commands would inherit a signal that is ignored or blocked, but not one that is caught.
        ignored = [number for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN]
        for number in (*ignored, *_INTERRUPTS, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, note)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        return wakeups


def _become_subreaper() -> bool:
    """Adopt orphans, and be woken when the worker ends. False where the system offers neither."""
    if sys.platform != "linux":
        return False
    import ctypes

    # The parent's death signal also comes when only a thread ends, so it is one that merely wakes us.
    options = {_PR_SET_CHILD_SUBREAPER: 1, _PR_SET_PDEATHSIG: signal.SIGCHLD}
    prctl = ctypes.CDLL(None).prctl
    return all(prctl(option, ctypes.c_ulong(value), 0, 0, 0) == 0 for option, value in options.items())


def _kill_if_frozen_in_lock(worker: int, write_lock: str) -> None:
    """A worker that is stopped while it holds the write lock would block every writer for ever."""
    if not os.path.exists(write_lock) or locks.holder_of(write_lock) != worker:
        return
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(worker)
        is_frozen = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        # It may have released the lock just before it froze.
        if is_frozen and locks.holder_of(write_lock) == worker == os.getppid():
            process.kill()


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
