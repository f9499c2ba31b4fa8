"""A file that names an attempt's processes, so that others can end them if the supervisor is killed.

Its first line is a mark, which the processes also have in their environment. Each other line is one process.
A process may replace its environment, and the list may be a second old, so either one counts.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from orchestra.machine import boot_id
from orchestra.workers.process.supervisor.protocol import GRACE_SECONDS

if TYPE_CHECKING:
    from psutil import Process

MARK = "ORCHESTRA_PROCESS_MARK"


class ProcessRecord:
    """The supervisor writes the file with this."""

    def __init__(self, descriptor: int) -> None:
        self.mark = os.urandom(16).hex()
        self._descriptor = descriptor
        self._written = ""
        self._write(f"{self.mark}\n")

    def update(self, command: int | None) -> None:
        pids = dict.fromkeys([*filter(None, [command]), *_descendants(os.getpid())])
        self._write("".join(f"{line}\n" for line in (self.mark, *filter(None, map(_identity, pids)))))

    def clear(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        if text != self._written:
            # On a full disk the supervisor must keep running. The next update tries again.
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, os.pwrite(self._descriptor, text.encode(), 0))
                self._written = text


def end_recorded(path: Path) -> None:
    """End the processes that the file names, with their sessions and descendants, and wait for that."""
    try:
        mark, *lines = path.read_text(errors="replace").split("\n")
    except FileNotFoundError:
        return
    if not mark:
        return
    from orchestra.workers.process import trees

    pids = {int(pid): line for line in lines if (pid := line.partition(" ")[0]).isdecimal()}
    # Pids and session ids are reused, so only a process that is still the recorded one counts.
    tree = trees.ProcessTree(one for one in trees.existing(pids) if _identity(one.pid) == pids[one.pid])

    def find() -> "list[Process]":
        marked = trees.with_descendants(lambda one: one.environ().get(MARK) == mark)
        return [one for one in (*tree.processes(), *marked) if one.pid != os.getpid()]

    trees.end_task_processes(find, GRACE_SECONDS)


def _identity(pid: int) -> str | None:
    """No other process has the same, even one that reuses the pid or starts after a reboot."""
    if sys.platform == "linux":
        # In ticks since the boot. psutil's time moves when the clock is set.
        with contextlib.suppress(OSError, IndexError):
            started = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
            return f"{pid} {int(started)} {boot_id()}"
        return None
    import psutil

    with contextlib.suppress(psutil.Error):
        return f"{pid} {psutil.Process(pid).create_time()} {boot_id()}"
    return None


def _descendants(root: int) -> Iterator[int]:
    """Without a scan of all processes. Only Linux lists a process's children, so elsewhere there are none."""
    parents = [root]
    for parent in parents:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                children = list(map(int, Path(f"/proc/{parent}/task/{thread}/children").read_bytes().split()))
                parents += children
                yield from children
