"""Holding a sandbox to its memory and its number of processes.

It is measured from outside. Few machines let a user make cgroups, and a limit on address space would break
runtimes that reserve far more than they use.
"""

import contextlib
import json
import os
import re
import resource
import shutil
from collections import Counter
from pathlib import Path

import psutil

from orchestra import limits
from orchestra.config.sections import SandboxSettings
from orchestra.workers.process import bwrap

# Their files are kept in memory.
_TMPFS = ("tmp", "dev")
# Before this, the kernel counted all of a user's processes against the limit, and not one sandbox's.
_COUNTS_BY_NAMESPACE = (5, 14)


class Usage:
    def __init__(self, folder: Path, grants: SandboxSettings) -> None:
        self._folder = folder
        machine = psutil.virtual_memory().total
        self._memory = machine * 3 // 4 if grants.memory is None else limits.parse_size(grants.memory)
        self._processes = grants.processes
        self._reports: list[Path] = []
        self.excess: str | None = None

    def new_report(self) -> Path:
        """A file for bubblewrap's `--info-fd`, by which we find a command's processes."""
        self._reports.append(report := self._folder / f"sandbox-{len(self._reports)}.json")
        return report

    def launcher(self) -> list[str]:
        """What goes before a command, so that the kernel stops forks that outrun our measuring."""
        program = shutil.which("prlimit", path=bwrap.SYSTEM_PATH)
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        most, present = 2 * self._processes, resource.getrlimit(resource.RLIMIT_NPROC)[0]
        is_lower = present == resource.RLIM_INFINITY or most < present
        is_possible = program and kernel >= _COUNTS_BY_NAMESPACE
        return [str(program), f"--nproc={most}", "--"] if most and is_lower and is_possible else []

    def end_if_over(self) -> None:
        inits = [init for report in self._reports if (init := _init_of(report))]
        if excess := self._excess([Path(f"/proc/{init.pid}/root") for init in inits]):
            self.excess = excess
            for init in inits:
                with contextlib.suppress(psutil.NoSuchProcess):
                    init.kill()  # The kernel ends the rest of its namespace.

    def _excess(self, roots: list[Path]) -> str | None:
        processes: list[Path] = []
        in_files = 0
        for root in roots:
            with contextlib.suppress(OSError):  # It has just ended.
                processes += [root / "proc" / name for name in os.listdir(root / "proc") if name.isdecimal()]
                in_files += sum(shutil.disk_usage(root / name).used for name in _TMPFS)
        figures = [_figures(process / "status") for process in processes]
        if self._processes and sum(one["Threads"] for one in figures) > self._processes:
            return _over(f"{self._processes:,} processes and threads", "processes")
        if self._memory and _bytes(figures, in_files) > self._memory:
            # Those figures count a page once for each fork that shares it. These are exact, but slow to read.
            exact = [_figures(process / "smaps_rollup") for process in processes]
            if _bytes(list(map(_shared_out, figures, exact)), in_files) > self._memory:
                return _over(f"{limits.format_size(self._memory)} of memory", "memory")
        return None


def _init_of(report: Path) -> psutil.Process | None:
    """The first process of a command's namespace, from when the sandbox is built until it ends."""
    with contextlib.suppress(OSError, ValueError, KeyError, psutil.Error):
        said = json.loads(report.read_bytes())
        init = psutil.Process(said["child-pid"])
        # Its pid may be another's by now. And at first, its /proc is still the machine's.
        views = (f"/proc/{init.pid}", f"/proc/{init.pid}/root/proc/1")
        if all(os.stat(f"{view}/ns/pid").st_ino == said["pid-namespace"] for view in views):
            return init
    return None


def _figures(path: Path) -> Counter[str]:
    try:
        found = re.findall(rb"(?m)^(\w+):\s+(\d+)", path.read_bytes())
    except OSError:  # It has ended, or keeps its maps private.
        return Counter()
    return Counter({name.decode(): int(number) for name, number in found})


def _shared_out(rough: Counter[str], exact: Counter[str]) -> Counter[str]:
    if "Pss_Anon" not in exact:
        return rough
    return Counter(RssAnon=exact["Pss_Anon"], RssShmem=exact["Pss_Shmem"], VmSwap=exact["SwapPss"])


def _bytes(figures: list[Counter[str]], in_files: int) -> int:
    """Not the cache of files on disk. A mapped file of /tmp shows twice, and counts once."""
    private = sum(one["RssAnon"] + one["VmSwap"] for one in figures)
    return 1024 * private + max(1024 * sum(one["RssShmem"] for one in figures), in_files)


def _over(limit: str, setting: str) -> str:
    return f"The sandbox was ended at its limit of {limit}. If it needs more, raise sandbox.{setting}."
