"""Logs, caches, idle checkouts, and dead processes' sockets and FIFOs. Each yields what it deletes."""

import errno
import os
import socket
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from sqlalchemy import select

from orchestra.home import Home
from orchestra.locks import opened, try_flock
from orchestra.store.database import Database
from orchestra.store.schema.queue import IS_CURRENT, IS_LIVE, state_is, tasks
from orchestra.workers.checks import recorded
from orchestra.workers.git import reuse
from orchestra.workers.git.untrusted_files import delete
from orchestra.workers.process.logs import remove_log

# A socket that a crash left tells relays to start the server again, and a new FIFO is not open yet.
STALE_SECONDS = 86400
_ORPHAN_SECONDS = 3600
# Landing clears a task's branch.
_IS_UNLANDED = state_is("done") & tasks.c.goal.is_not(None) & tasks.c.branch.is_not(None)
# Still to run, or waiting for a person to retry or land it.
_OPEN = select(tasks.c.id).where(IS_LIVE | (IS_CURRENT & (state_is("failed", "dead") | _IS_UNLANDED)))


def is_older(path: str | Path, seconds: float) -> bool:
    """What is not there counts as old."""
    try:
        return os.lstat(path).st_mtime < time.time() - seconds
    except FileNotFoundError:
        return True


def _open_tasks(database: Database, awaited: Collection[str]) -> set[str]:
    return {*awaited, *database.read(lambda tx: tx.values(_OPEN))}


def drop_logs(database: Database, home: Home, age: float, awaited: Collection[str]) -> Iterator[Path]:
    logs = [*home.path.glob("logs/*.log"), *home.path.glob("landings/*.log")]
    old = [log for log in logs if is_older(log, age) and is_older(f"{log}.tail", age)]
    needed = {task_id[:8] for task_id in _open_tasks(database, awaited)} if old else ()
    for log in old:
        if log.name[:8] not in needed:
            remove_log(log)
            yield log


def drop_environments(database: Database, home: Home, age: float, awaited: Collection[str]) -> Iterator[Path]:
    """The variables that workers gave to tasks. A landing needs them for as long as the tasks' refs stay."""
    old = [path for path in home.path.glob(f"{recorded.FOLDER}/*") if is_older(path, age)]
    needed = _open_tasks(database, awaited) if old else ()
    for path in old:
        if path.name not in needed:
            path.unlink(missing_ok=True)
            yield path


def drop_caches(home: Home, age: float) -> Iterator[Path]:
    """Only of slots that no worker holds."""
    for slot in home.path.glob("slots/*/"):
        unused = [cache for cache in slot.glob("cache-*") if _is_untouched(cache, age)]
        if unused:
            _set_aside(slot, unused)
        for cache in slot.glob("old-*"):
            delete(cache)
            yield cache


def drop_checkouts(home: Home, age: float) -> Iterator[Path]:
    """Those that wait to be reused, and those that nothing refers to any more."""
    yield from reuse.drop_idle(home.path, time.time() - age)
    yield from reuse.drop_orphans(home.path, time.time() - _ORPHAN_SECONDS)


def _is_untouched(folder: Path, age: float) -> bool:
    inside = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in (".", *names))
    return all(is_older(path, age) for path in inside)


def _set_aside(slot: Path, caches: list[Path]) -> None:
    """In one step each, so that no build meets half a cache."""
    with opened(slot) as lock:
        for cache in caches if try_flock(lock) else ():
            cache.rename(slot / f"old-{os.urandom(6).hex()}")


def drop_dead_ends(home: Home) -> Iterator[Path]:
    """Sockets that nobody listens on, and FIFOs that nobody reads."""
    notifier = () if "://" in home.database else Path(f"{home.database}-bells").glob("*")
    for path in (*home.run_file("any").parent.glob("*.sock"), *home.path.glob("slots/*/summons"), *notifier):
        # Its age is looked at again, since a new process may have taken its name meanwhile.
        if is_older(path, STALE_SECONDS) and _is_dead(home, path) and is_older(path, STALE_SECONDS):
            path.unlink(missing_ok=True)
            yield path


def _is_dead(home: Home, path: Path) -> bool:
    try:
        if path.is_fifo():
            os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
        elif path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                probe.connect(home.socket_path(path.name))
    except OSError as error:
        return error.errno in (errno.ENXIO, errno.ECONNREFUSED)
    return False
