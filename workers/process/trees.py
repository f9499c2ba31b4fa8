"""Finding and ending whole trees of processes.

A `psutil.Process` remembers when its process started, so a reused pid is never signalled.
"""

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import psutil


def end_processes(
    find: Callable[[], Iterable[psutil.Process]],
    grace: float,
    first_signal: int = signal.SIGTERM,
    interrupt: int | None = None,
) -> list[psutil.Process]:
    """Signal what `find` gives, kill what is left after `grace` seconds, and block until nothing lives.

    The process whose pid is `interrupt` gets SIGINT as its first signal.
    Nothing is reaped: a zombie counts as gone. Returns the processes that we have no right to signal.
    """
    deadline = time.monotonic() + grace
    out_of_reach: list[psutil.Process] = []
    # Once found, a process is remembered: `find` may lose sight of it when its parent ends.
    living: list[psutil.Process] = []
    while living := [p for p in dict.fromkeys([*living, *find()]) if _lives(p) and p not in out_of_reach]:
        in_grace = time.monotonic() < deadline
        for process in living:
            polite = signal.SIGINT if process.pid == interrupt else first_signal
            try:
                process.send_signal(polite if in_grace else signal.SIGKILL)
                process.resume()
            except psutil.NoSuchProcess:
                continue
            except psutil.AccessDenied:
                out_of_reach.append(process)
        # What they start meanwhile may be their clean-up, so it is left alone until the next round.
        _wait([p for p in living if p not in out_of_reach], deadline if in_grace else time.monotonic() + 0.1)
    return out_of_reach


def with_descendants(is_chosen: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    """The chosen processes and all their descendants. Parents come first, so they hear of an end first."""
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    parent_of_chosen: dict[psutil.Process, int] = {}
    for pid in psutil.pids():
        # It has just ended, or it is another user's.
        with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
            process = psutil.Process(pid)
            parent = process.ppid()
            children[parent].append(process)
            if is_chosen(process):
                parent_of_chosen[process] = parent
    chosen_pids = {process.pid for process in parent_of_chosen}
    found = [process for process, parent in parent_of_chosen.items() if parent not in chosen_pids]
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return list(dict.fromkeys(found))


class Session:
    """The session of a process that was just started as its leader. It may outlive that leader."""

    def __init__(self, leader_pid: int) -> None:
        self._id = leader_pid
        self._leader = _process(leader_pid)

    def processes(self) -> list[psutil.Process]:
        """Its members and their descendants."""
        owner = _process(self._id)
        if owner is not None and (self._leader is None or owner != self._leader):
            return []  # A pid is only reused once its session is empty.
        return with_descendants(lambda process: os.getsid(process.pid) == self._id)


def _process(pid: int) -> psutil.Process | None:
    try:
        return psutil.Process(pid)
    except psutil.NoSuchProcess:
        return None


def _lives(process: psutil.Process) -> bool:
    try:
        # A process whose main thread has ended shows as a zombie while its other threads run on.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return False


def _wait(processes: list[psutil.Process], deadline: float) -> None:
    pause = 0.001
    for process in processes:
        while _lives(process):
            if time.monotonic() >= deadline:
                return
            time.sleep(pause)
            pause = min(pause * 2, 0.02)
