"""File locks that the kernel drops when their process dies, and that can name their holder.

`try_lock` takes a POSIX record lock. It belongs to a process, and closing any descriptor of the file
drops it, so a process opens each lock file once.
"""

import contextlib
import fcntl
import os
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

# struct flock, whose field order is the platform's own.
_LAYOUT, _TYPE, _PID = ("qqihh", 3, 2) if sys.platform == "darwin" else ("hhqqi4x", 0, 4)


def open_lock(path: str | os.PathLike[str]) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def holder(descriptor: int) -> int | None:
    """The pid of another process that holds the lock. Unlike a pid file, it is never out of date."""
    question = [0] * 5
    question[_TYPE] = fcntl.F_WRLCK
    answer = struct.unpack(_LAYOUT, fcntl.fcntl(descriptor, fcntl.F_GETLK, struct.pack(_LAYOUT, *question)))
    return None if answer[_TYPE] == fcntl.F_UNLCK else int(answer[_PID])


def holder_of(path: str | os.PathLike[str]) -> int | None:
    """`holder`, for a lock that this process never takes."""
    descriptor = open_lock(path)
    try:
        return holder(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait for a file's lock, against other threads too, and hold it."""
    with open(path, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def try_flock(descriptor: int) -> bool:
    """A lock that belongs to the descriptor, so it also keeps threads apart and can be handed to a child."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_flock(descriptor: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not try_flock(descriptor):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


@contextlib.contextmanager
def opened(path: Path, create: bool = False) -> Iterator[int]:
    """A descriptor to flock: of a folder, or with `create` of a lock file. Closing it drops the lock."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def try_holding(path: Path) -> Iterator[bool]:
    """Hold a file's lock if nobody else does, and say whether that is so."""
    with opened(path, create=True) as descriptor:
        yield try_flock(descriptor)
