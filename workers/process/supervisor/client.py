"""The worker's handle on the supervisor of one slot."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from orchestra.errors import INTERRUPTED, LEASE_LOST, SUPERVISOR_LOST, TIMEOUT
from orchestra.workers.process.supervisor.connection import Connection
from orchestra.workers.process.supervisor.keyboard import forward_keyboard
from orchestra.workers.process.supervisor.protocol import Disconnected, ExitStatus, Run
from orchestra.workers.process.supervisor.streams import Sink, Streams


class Supervisor:
    """Runs the commands of one attempt after another: `begin`, any number of `run`s, `finish`.

    `renew`, `stop` and `close` are for any thread. `write_lock` is the database's lock file: if this process
    is frozen past its deadline while it holds that lock, the supervisor kills it.
    """

    def __init__(self, write_lock: Path | None = None) -> None:
        self._write_lock = write_lock.absolute() if write_lock else None
        self._request_lock = threading.RLock()  # Held from a request to its reply.
        self._state_lock = threading.RLock()  # Never held across a wait.
        self._deadline = math.inf
        self._attempt = 0
        self._in_attempt = False
        self._stopped: str | None = None
        self._connection: Connection | None = Connection(self._write_lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        """The supervisor's pid, while it is running."""
        connection = self._connection
        return connection.process.pid if connection else None

    @property
    def is_in_attempt(self) -> bool:
        return self._in_attempt

    def begin(self, lease_seconds: float, hold: int | None = None) -> None:
        """Start an attempt.

        The supervisor keeps a copy of `hold` until the attempt's processes are gone, and records them in it.
        """
        with self._request_lock:
            self.finish()
            if self._connection and self._connection.process.poll() is not None:
                self._disconnect()
            connection = self._connection = self._connection or Connection(self._write_lock)
            with self._state_lock:
                self._attempt += 1
                self._deadline = time.monotonic() + lease_seconds
                self._stopped, self._in_attempt = None, True
                self._notify()
            with self._disconnect_on_failure():
                connection.begin(self._attempt, hold)

    def renew(self, lease_seconds: float) -> None:
        """Move the deadline to that long from now. Never blocks, and never revives a lapsed attempt."""
        with self._state_lock:
            self._stop_if_lapsed()
            self._deadline = time.monotonic() + lease_seconds
            self._notify()

    def stop(self, reason: str) -> None:
        """End the present attempt's processes, and refuse its later commands. The first reason stands."""
        with self._state_lock:
            self._stop_if_lapsed()
            if self._in_attempt and self._stopped is None:
                self._stopped = reason
            self._notify()

    def run(
        self,
        argv: Sequence[str],
        *,
        cwd: str | Path,
        env: Mapping[str, str],
        output: Sink,
        timeout: float | None = None,
        stdin: Path | None = None,
        tty: bool = False,
        errors: Sink | None = None,
        keep_children: bool = False,
        stop_by_sigint: bool = False,
    ) -> ExitStatus:
        """Run a command to its end, and then end what it left running.

        With `keep_children` that lives until the attempt is stopped or finished, and what it writes during
        later commands still goes to this `output`. With `tty`, the terminal is also the default stdin.
        With `stop_by_sigint`, the command itself is told to end by SIGINT, in place of SIGTERM.
        """
        run = Run(
            list(argv), str(Path(cwd).absolute()), dict(env), timeout, tty, keep_children, stop_by_sigint
        )
        with self._request_lock:
            if self._stopped is not None:
                return ExitStatus(stopped=self._stopped)
            if not self._in_attempt or self._connection is None:
                raise RuntimeError("A command belongs to an attempt: call begin() first.")
            try:
                streams = Streams(stdin, output, errors, tty)
            except OSError as error:
                return ExitStatus(error=f"Cannot open the command's input or output: {error}")
            status = ExitStatus(stopped=SUPERVISOR_LOST)
            keyboard = (
                forward_keyboard(streams.readers[0].descriptor)
                if tty and not stdin
                else contextlib.nullcontext()
            )
            with contextlib.closing(streams), keyboard, self._disconnect_on_failure():
                status = self._connection.run(run, streams)
            if status.stopped is None or status.stopped == TIMEOUT:
                return status
            with self._state_lock:
                if self._stopped is None:
                    self._stopped = status.stopped
                return status._replace(stopped=self._stopped)

    def finish(self) -> None:
        """End the attempt. Returns once its processes are gone, and the supervisor has let go of `hold`."""
        with self._request_lock:
            if self._in_attempt and self._connection:
                with self._disconnect_on_failure():
                    self._connection.finish()
            with self._state_lock:
                self._stopped, self._in_attempt = None, False

    def close(self) -> None:
        """End every process, the supervisor too, and wait for that."""
        self.stop(INTERRUPTED)
        with self._request_lock:
            self._disconnect()

    def _stop_if_lapsed(self) -> None:
        # The supervisor may have been busy at the deadline, and would then see only the late renewal.
        if self._in_attempt and self._stopped is None and time.monotonic() >= self._deadline:
            self._stopped = LEASE_LOST

    def _notify(self) -> None:
        if self._connection:
            self._connection.notify(self._deadline, 0 if self._stopped is None else self._attempt)

    @contextlib.contextmanager
    def _disconnect_on_failure(self) -> Iterator[None]:
        """An interrupted request cannot be resumed, so the next attempt gets a new supervisor."""
        try:
            yield
        except Disconnected:
            self.stop(SUPERVISOR_LOST)
            self._disconnect()
        except BaseException:
            self.stop(INTERRUPTED)
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if connection := self._connection:
            connection.end()
            with self._state_lock:
                self._connection = None
            connection.close()
