"""Turn-taking for writers.

SQLite's own busy handler sleeps and tries again, which starves some writers for seconds. Waiting on a
file lock does not. Held across every commit, it also keeps our writes apart from our checkpoints.
"""

import fcntl
import os
import threading
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import ClassVar

from orchestra import locks
from orchestra.errors import StoreUnavailable


class WriteLock:
    """One for each file in a process, since a POSIX lock belongs to the process."""

    _shared: ClassVar[dict[Path, "WriteLock"]] = {}
    _sharing = threading.Lock()

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = locks.open_lock(path)
        self._users = 0
        self._in_process = threading.Lock()
        self._requests: SimpleQueue[Future[None] | None] | None = None

    @classmethod
    def share(cls, path: Path) -> "WriteLock":
        with cls._sharing:
            if path not in cls._shared:
                cls._shared[path] = cls(path)
            cls._shared[path]._users += 1
            return cls._shared[path]

    @classmethod
    def forget_all(cls) -> None:
        cls._shared, cls._sharing = {}, threading.Lock()

    def unshare(self) -> None:
        with self._sharing:
            self._users -= 1
            if self._users == 0 and self._shared.get(self.path) is self:
                del self._shared[self.path]
                os.close(self._descriptor)
                if self._requests:
                    self._requests.put(None)

    def acquire(self, timeout: float) -> None:
        if not self._in_process.acquire(timeout=timeout):
            raise self._held_too_long(timeout)
        try:
            if locks.try_lock(self._descriptor):
                return
        except OSError as error:
            self._in_process.release()
            raise self._cannot_lock(error) from error
        # The kernel's wait has no timeout, so a helper thread does the waiting.
        turn: Future[None] = Future()
        self._waiter().put(turn)
        try:
            turn.result(timeout)
        except BaseException as error:
            turn.add_done_callback(lambda _: self.release())
            if isinstance(error, TimeoutError):
                raise self._held_too_long(timeout) from None
            raise

    def release(self) -> None:
        if self._users:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        self._in_process.release()

    def _waiter(self) -> "SimpleQueue[Future[None] | None]":
        if self._requests is None:
            self._requests = SimpleQueue()
            threading.Thread(target=self._wait_for_turns, args=[self._requests], daemon=True).start()
        return self._requests

    def _wait_for_turns(self, requests: "SimpleQueue[Future[None] | None]") -> None:
        while turn := requests.get():
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
            except OSError as error:
                turn.set_exception(self._cannot_lock(error))
            else:
                turn.set_result(None)

    def _cannot_lock(self, error: OSError) -> StoreUnavailable:
        return StoreUnavailable(f"Cannot lock {self.path}: {error.strerror}.")

    def _held_too_long(self, timeout: float) -> StoreUnavailable:
        pid = locks.holder(self._descriptor) or os.getpid()
        return StoreUnavailable(
            f"Process {pid} has held the database's write lock for over {timeout:g}s. "
            f"If it is stopped, resume it (kill -CONT {pid}) or end it. Nothing was written."
        )


os.register_at_fork(after_in_child=WriteLock.forget_all)
