"""Starting and reaping a supervisor's commands, and choosing which of their processes to end.

On Linux the supervisor is a subreaper: orphans become its children, so the tree is its descendants, and
having no child proves that the tree is empty. psutil is only imported once there is something to look for.
Elsewhere the tree is each command's session and the descendants of that.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from orchestra.workers.process.supervisor.protocol import GRACE_SECONDS, Run
from orchestra.workers.process.supervisor.spawn import spawn

if TYPE_CHECKING:
    from psutil import Process

    from orchestra.workers.process.trees import ProcessTree

# Marks a kept service, which would look like a later command's orphan if it detached during that command.
KEPT_BY = "ORCHESTRA_KEPT_BY"


class Children:
    def __init__(self, adopts_orphans: bool) -> None:
        self._adopts_orphans = adopts_orphans
        self._command: subprocess.Popen[bytes] | None = None
        self._stop_by_sigint = False
        self._sessions: ProcessTree | None = None  # Only where orphans are not adopted.
        self._kept: set[Process] = set()
        self._kept_sessions: set[int] = set()

    @property
    def exit_code(self) -> int | None:
        """That of the latest command, once it was reaped."""
        return self._command.returncode if self._command else None

    @property
    def running_command(self) -> int | None:
        return self._command.pid if self._command and self._command.returncode is None else None

    def start(self, run: Run, descriptors: Sequence[int]) -> int:
        """Start a command. Processes that are alive now were kept by an earlier one, and outlast this one."""
        self._kept, self._kept_sessions = set(), set()
        if self._may_have_processes():
            from orchestra.workers.process.trees import sessions_of

            self._kept = set(self._processes())
            self._kept_sessions = sessions_of(self._kept)
        if run.keep_children:
            run = run._replace(env=run.env | {KEPT_BY: str(os.getpid())})
        self._command, self._stop_by_sigint = spawn(run, descriptors), run.stop_by_sigint
        if not self._adopts_orphans:
            from orchestra.workers.process.trees import ProcessTree

            self._sessions = self._sessions or ProcessTree()
            self._sessions.add_session(self._command.pid)
        return self._command.pid

    def reap(self) -> bool:
        """Collect the children that have ended. True if others remain."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if self._command and self._command.pid == pid and self._command.returncode is None:
                self._command.returncode = os.waitstatus_to_exitcode(status)

    def end_command(self) -> None:
        """End the latest command and all that it started."""
        if self._kept:
            self._end(self._processes_not_kept, GRACE_SECONDS)
        else:
            self.end_all()

    def end_all(self) -> None:
        grace = GRACE_SECONDS
        while self._may_have_processes() and self._end(self._processes, grace) and self.reap():
            # What forks and exits faster than a scan can only be caught by its group.
            for process in self._processes():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(os.getpgid(process.pid), signal.SIGKILL)
            grace = 0
        self._sessions = None

    def _end(self, find: Callable[[], list[Process]], grace: float) -> bool:
        from orchestra.workers.process.trees import end_task_processes

        interrupt = _inside_sandbox(self._command.pid) if self._command and self._stop_by_sigint else None
        all_ended = end_task_processes(find, grace, interrupt)
        self.reap()
        return all_ended

    def _may_have_processes(self) -> bool:
        return self.reap() or bool(self._sessions)

    def _processes(self) -> list[Process]:
        from orchestra.workers.process.trees import with_descendants

        if self._adopts_orphans:
            return with_descendants(lambda process: process.ppid() == os.getpid())
        return self._sessions.processes() if self._sessions else []

    def _processes_not_kept(self) -> list[Process]:
        from orchestra.workers.process.trees import with_descendants

        ours = self._processes()
        own = set(ours)
        kept = set(with_descendants(lambda process: process in own and self._is_kept(process)))
        return [process for process in ours if process not in kept]

    def _is_kept(self, process: Process) -> bool:
        session = os.getsid(process.pid)
        if process in self._kept or session in self._kept_sessions:
            return True
        is_commands = self._command is not None and session == self._command.pid
        return not is_commands and process.environ().get(KEPT_BY) == str(os.getpid())


def _inside_sandbox(pid: int) -> int:
    """The command that bubblewrap started, since it passes no signal on. Any other pid is left as it is."""
    import psutil

    with contextlib.suppress(psutil.Error):
        while (process := psutil.Process(pid)).name() == "bwrap" and (children := process.children()):
            # The later ones are orphans that it has adopted.
            pid = min(children, key=lambda child: (child.create_time(), child.pid)).pid
    return pid
