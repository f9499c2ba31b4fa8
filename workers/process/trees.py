"""Finding and ending whole trees of processes, for tasks and for panes.

A `psutil.Process` remembers when its process started, so a reused pid is never signalled.
"""

import contextlib
import math
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import psutil

from orchestra.errors import Forbidden

# psutil derives start times from the boot time, which shifts when the clock is corrected.
_SAME_START_SECONDS = 1


def end_processes(
    find: Callable[[], Iterable[psutil.Process]], grace: float, interrupt: int | None = None
) -> list[psutil.Process]:
    """Send SIGTERM to what `find` returns, SIGKILL after `grace` seconds, and wait until all are gone.

    The process whose pid is `interrupt` gets SIGINT as its first signal.
    Nothing is reaped: a zombie counts as gone. Returns the processes that we have no right to signal.
    """
    deadline = math.inf
    denied: list[psutil.Process] = []
    # Once found, a process is remembered: `find` may lose sight of it when its parent ends.
    living: list[psutil.Process] = []
    while living := [p for p in dict.fromkeys([*living, *find()]) if is_alive(p) and p not in denied]:
        deadline = min(deadline, time.monotonic() + grace)  # From the first signal, however slow the scan.
        in_grace = time.monotonic() < deadline
        for process in living:
            first_signal = signal.SIGINT if process.pid == interrupt else signal.SIGTERM
            try:
                process.send_signal(first_signal if in_grace else signal.SIGKILL)
                process.resume()
            except psutil.NoSuchProcess:
                continue
            except psutil.AccessDenied:
                denied.append(process)
        # What they start meanwhile may be their clean-up, so it is left alone until the next round.
        _wait([p for p in living if p not in denied], deadline if in_grace else time.monotonic() + 0.1)
    return denied


def end_task_processes(
    find: Callable[[], Iterable[psutil.Process]], grace: float, interrupt: int | None = None
) -> bool:
    """`end_processes`, with a warning for each process that cannot be ended. True if all are gone."""
    denied = end_processes(find, grace, interrupt)
    for process in denied:
        print(f"orchestra: no right to end process {process.pid}, which a task started.", file=sys.stderr)
    return not denied


def end_pane_processes(roots: list[psutil.Process], grace: float) -> None:
    """End the roots' trees. The roots also get SIGHUP, because an interactive shell ignores SIGTERM."""
    tree = ProcessTree(roots)
    # Look first: once a root is gone, children that have their own sessions cannot be traced to it.
    tree.processes()
    for root in roots:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            root.send_signal(signal.SIGHUP)
    if pids := ", ".join(str(process.pid) for process in end_processes(tree.processes, grace)):
        raise Forbidden(f"The pane has processes of another user. End them as that user: {pids}.")


def with_descendants(is_chosen: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    """The chosen processes and all their descendants. Parents come first, so they are signalled first."""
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


class ProcessTree:
    """Some processes, the members of their sessions, and all their descendants, followed over time."""

    def __init__(self, roots: Iterable[psutil.Process] = ()) -> None:
        self._known = list(roots)
        self._sessions: set[int] = set()

    def add_session(self, leader: int) -> None:
        """Follow the session of a process that was just started. The session may outlive its leader."""
        self._sessions.add(leader)
        self._known += existing([leader])

    def processes(self) -> list[psutil.Process]:
        known = {process for process in self._known if process.is_running()}
        pids = {process.pid for process in known}
        # A pid is only reused once its session is empty, so a stranger with that pid means the session ended.
        sessions = {one for one in self._sessions if one in pids or not psutil.pid_exists(one)}
        sessions |= sessions_of(known)
        self._known = with_descendants(lambda process: process in known or os.getsid(process.pid) in sessions)
        self._sessions = sessions | sessions_of(self._known)
        return list(self._known)


def sessions_of(processes: Iterable[psutil.Process]) -> set[int]:
    return {session for process in processes if (session := _session_id(process.pid)) is not None}


def session_members(session: int) -> list[psutil.Process]:
    return existing(pid for pid in psutil.pids() if _session_id(pid) == session)


def existing(pids: Iterable[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return found


def identify(processes: Iterable[psutil.Process]) -> list[tuple[int, float]]:
    """Each one's pid and start time, which can be stored and passed to `recall`."""
    identities = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            identities.append((process.pid, process.create_time()))
    return identities


def recall(identities: Iterable[tuple[int, float]]) -> list[psutil.Process]:
    """The identified processes that still exist. A new process that reuses a pid is left out."""
    found = []
    for pid, started in identities:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process = psutil.Process(pid)
            if abs(process.create_time() - started) <= _SAME_START_SECONDS:
                found.append(process)
    return found


def _session_id(pid: int) -> int | None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        return os.getsid(pid)
    return None


def is_alive(process: psutil.Process) -> bool:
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
        while is_alive(process):
            if time.monotonic() >= deadline:
                return
            time.sleep(pause)
            pause = min(pause * 2, 0.02)
