"""A process's connections to one file, and keeping them from crossing a fork.

SQLite keeps one record of a file's locks for the whole process, but a child does not inherit the locks.
Beside an inherited connection, even a new one holds none, and its commits vanish when the parent closes.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import ClassVar

from orchestra.errors import StoreError
from orchestra.store.sqlite.transaction import Connection

_FORK_TIMEOUT = 2.0


class Pool:
    _open: ClassVar[dict[Connection, "Pool"]] = {}
    _inherited: ClassVar[dict[Connection, str]] = {}
    _opening = threading.RLock()
    _is_forking = False

    def __init__(self, path: str, connect: Callable[[], Connection]) -> None:
        self._path = path
        self._connect = connect
        self._idle: list[Connection] = []
        self._closed = False

    def take(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new()

    def put_back(self, connection: Connection) -> None:
        self._idle.append(connection)
        if self._closed or self._is_forking:
            self._close_idle()

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _new(self) -> Connection:
        if self._path in self._inherited.values():
            raise StoreError(
                f"This process was forked during a transaction on {self._path}, so it cannot use that file "
                "safely. Start it with multiprocessing's 'spawn' method."
            )
        with self._opening:
            connection = self._connect()
            self._open[connection] = self
            return connection

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while connection := self._idle.pop():
                connection.close()
                del self._open[connection]

    @classmethod
    def before_fork(cls) -> None:
        cls._opening.acquire()
        cls._is_forking = True
        deadline = time.monotonic() + _FORK_TIMEOUT
        while cls._open and time.monotonic() < deadline:
            for pool in cls._open.copy().values():
                pool._close_idle()
            time.sleep(0.001)

    @classmethod
    def after_fork(cls) -> None:
        cls._is_forking = False
        cls._opening.release()

    @classmethod
    def after_fork_in_child(cls) -> None:
        # They are kept, because closing one would undo its transaction in the parent's shared memory.
        cls._inherited |= {connection: pool._path for connection, pool in cls._open.items()}
        cls._open.clear()
        cls.after_fork()


os.register_at_fork(
    before=Pool.before_fork, after_in_parent=Pool.after_fork, after_in_child=Pool.after_fork_in_child
)
