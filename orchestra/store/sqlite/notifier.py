"""Waking waiters in other processes: each has a FIFO in a folder beside the database.

If that disk cannot hold FIFOs, the folder has only a file that says so.
"""

import contextlib
import errno
import os
import select
import threading
from collections.abc import Iterable
from pathlib import Path

from orchestra.errors import OrchestraError
from orchestra.home import PIPES_ELSEWHERE, make_pipe_folder, pipe_folder
from orchestra.store.engine import POLL_SECONDS, Watch, topic_tag

_ANY_TOPIC = "anything"


def notify(folder: str, topics: Iterable[str]) -> None:
    """The commit has happened, so this never fails: a waiter that misses this polls."""
    try:
        names = os.listdir(folder)
        if PIPES_ELSEWHERE in names:
            names = os.listdir(folder := str(pipe_folder(Path(folder))))
    except (OSError, OrchestraError):
        return
    wanted = (_ANY_TOPIC, *map(topic_tag, topics)) if names else ()
    for name in names:
        if name.startswith(wanted):
            with contextlib.suppress(OSError):
                _notify_one(f"{folder}/{name}")


def _notify_one(path: str) -> None:
    try:
        fifo = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:  # Its waiter died.
            os.unlink(path)
        return
    try:
        os.write(fifo, b".")
    finally:
        os.close(fifo)


class FifoWatch(Watch):
    def __init__(self, folder: str, topic: str | None) -> None:
        os.makedirs(folder, exist_ok=True)
        folder, unique = str(make_pipe_folder(Path(folder))), os.urandom(6).hex()
        self._path = f"{folder}/{_ANY_TOPIC if topic is None else topic_tag(topic)}-{unique}"
        # It gets its name only once it is open, or `notify` would clear it away as dead.
        draft = f"{folder}/.{unique}"
        os.mkfifo(draft)
        self._fifo = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        os.rename(draft, self._path)
        self._poller = select.poll()
        self._poller.register(self._fifo, select.POLLIN)
        self._closing = threading.RLock()

    def wait(self, timeout: float = POLL_SECONDS) -> bool:
        notified = self._poller.poll(max(0, min(timeout, POLL_SECONDS)) * 1000)
        return bool(notified and os.read(self._fifo, 65536))

    def wake(self) -> None:
        with self._closing, contextlib.suppress(BlockingIOError):
            if self._fifo >= 0:
                os.write(self._fifo, b".")

    def close(self) -> None:
        with self._closing:
            fifo, self._fifo = self._fifo, -1
        if fifo >= 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)
            os.close(fifo)
