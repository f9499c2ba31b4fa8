"""Moving the home out of macOS's Application Support, whose space breaks many builds in a checkout.

A symlink stays behind, since rows, checkouts and caches hold the old paths. Standard library only.
"""

import contextlib
import fcntl
import os
from pathlib import Path

from orchestra import locks

# In a home that was moved: the path that it had.
_MOVED_FROM = "moved-from"


def move(old: Path, new: Path) -> Path:
    """The home to use. It stays the old one while that is in use, or cannot be moved."""
    if old.is_symlink():
        return old
    if _has_state(old) or (new / _MOVED_FROM).exists():
        with contextlib.suppress(OSError):  # The next command tries again.
            _move_in_turn(old, new)
    return old if _has_state(old) else new


def original_path(home: Path, path: str) -> str:
    if not Path(path).is_relative_to(home):
        return path
    try:
        return os.fsdecode((home / _MOVED_FROM).read_bytes()) + path.removeprefix(str(home))
    except FileNotFoundError:
        return path


def _move_in_turn(old: Path, new: Path) -> None:
    with locks.opened(old.parent) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not old.is_symlink() and _has_state(old) and not _is_in_use(old):
            (old / _MOVED_FROM).write_bytes(os.fsencode(old.resolve()))
            new.parent.mkdir(parents=True, exist_ok=True)
            old.rename(new)
        # Also after a crash that came between the two steps.
        if not old.exists():
            old.symlink_to(new)


def _has_state(folder: Path) -> bool:
    """The settings lie there too, with or without a home."""
    return any(path.name != "config.toml" for path in folder.glob("[!.]*"))


def _is_in_use(home: Path) -> bool:
    """By a daemon or a worker."""
    for slot in home.glob("slots/*"):
        with locks.opened(slot) as lock:
            if not locks.try_flock(lock):
                return True
    return any(map(locks.holder_of, home.glob("run/*/*.lock")))
