"""The processes of a pane: those it is known to have, their sessions and their descendants."""

import contextlib
import os
import signal
from collections.abc import Iterable

import psutil

from orchestra.errors import Forbidden
from orchestra.workers.process.trees import end_processes, with_descendants

# Start times are worked out from the time of boot, which wobbles as the clock is corrected.
_SAME_START_SECONDS = 1


def identify(processes: Iterable[psutil.Process]) -> list[tuple[int, float]]:
    identities = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            identities.append((process.pid, process.create_time()))
    return identities


def recall(identities: Iterable[tuple[int, float]]) -> list[psutil.Process]:
    """Those that still exist. A process that has merely been given one of the pids is left out."""
    found = []
    for pid, started in identities:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process = psutil.Process(pid)
            if abs(process.create_time() - started) <= _SAME_START_SECONDS:
                found.append(process)
    return found


def session_members(session: int) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError, PermissionError):
            if os.getsid(pid) == session:
                found.append(psutil.Process(pid))
    return found


def end_trees(roots: Iterable[psutil.Process], grace: float) -> None:
    """SIGTERM for all, and SIGHUP for the roots, since a shell heeds nothing else. Later, SIGKILL."""
    roots = list(roots)
    tree = _Tree(roots)
    # First a snapshot: once a root is gone, its children that have their own sessions cannot be traced to it.
    tree.find()
    for root in roots:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            root.send_signal(signal.SIGHUP)
    if spared := end_processes(tree.find, grace):
        pids = ", ".join(str(process.pid) for process in spared)
        raise Forbidden(
            f"The pane has processes of another user, which you must end with their rights: {pids}."
        )


class _Tree:
    def __init__(self, roots: list[psutil.Process]) -> None:
        self._known = roots
        self._sessions: set[int] = set()

    def find(self) -> list[psutil.Process]:
        known = {process for process in self._known if process.is_running()}
        # A session that had members a moment ago is still the same one, unless its id is a new process's pid.
        sessions = {session for session in self._sessions if not psutil.pid_exists(session)} | _sessions_of(
            known
        )
        self._known = with_descendants(lambda process: process in known or os.getsid(process.pid) in sessions)
        self._sessions = _sessions_of(self._known)
        return self._known


def _sessions_of(processes: Iterable[psutil.Process]) -> set[int]:
    sessions = set()
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            sessions.add(os.getsid(process.pid))
    return sessions
