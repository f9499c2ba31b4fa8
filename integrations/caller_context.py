"""Who is calling, and from where. The relay imports this: standard library only."""

import os
from collections import namedtuple
from collections.abc import Iterator
from pathlib import Path

from orchestra import compat
from orchestra.home import Home
from orchestra.workers.process.daemon import PANE_HOST

_PLACES = ("ORCHESTRA_HOME", "ORCHESTRA_DB", "ORCHESTRA_CONFIG")
_OURS = (*_PLACES, "ORCHESTRA_TOKEN", "ORCHESTRA_PANE_ID", "ORCHESTRA_RUNNER")
# The second is its name in release 0.1.0, whose workers may still be running.
_SUPERVISORS = ("orchestra.workers.process.supervisor", "orchestra.workers.runner.guardian")

# What `recover_identity` found. Not in the environment, which goes on to other panes and tasks.
_under: str | None = None


# Not typing.NamedTuple, whose import the relay cannot afford.
class CallerContext(namedtuple("CallerContext", "token cwd env under", defaults=[None])):
    token: str
    cwd: str
    env: dict[str, str]
    # Where no process kept its own token: `pane:<pid of its first process>` or `task:<attempt's folder>`.
    # The token is then that of whoever runs the pane or the task, and this narrows it.
    under: str | None


class _Ancestor(namedtuple("_Ancestor", "pid command env")):
    pid: int
    command: list[str]
    env: dict[str, str]

    def runs(self, module: str) -> bool:
        return self.command[2:4] == ["-m", module]


def of_this_process(home: Home) -> CallerContext:
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        cwd = "/"
    token = compat.read(os.environ, "ORCHESTRA_TOKEN") or home.root_token()
    return CallerContext(token, cwd, dict(os.environ), _under)


def recover_identity() -> None:
    """Some MCP clients strip the environment. A process under a pane or a task must not pass for the root."""
    if compat.read(os.environ, "ORCHESTRA_TOKEN"):
        return
    child = os.getpid()
    for ancestor in _ancestors():
        env = ancestor.env
        if ancestor.runs(PANE_HOST.module):
            _adopt(env, _PLACES, f"pane:{child}")
        elif any(map(ancestor.runs, _SUPERVISORS)) and (attempt := _attempt_of(ancestor.pid)):
            # A worker at the default home has no variable that names it.
            env = {"ORCHESTRA_HOME": str(attempt.parents[2])} | env
            _adopt(env, (*_PLACES, "ORCHESTRA_TOKEN"), f"task:{attempt.name}")
        elif "ORCHESTRA_TOKEN" in env and "ORCHESTRA_HOME" in env:
            _adopt(env, _OURS, None)
        else:
            child = ancestor.pid
            continue
        return


def _adopt(inherited: dict[str, str], names: tuple[str, ...], under: str | None) -> None:
    """Unless this process was pointed at another home, where that pane or task means nothing."""
    global _under
    if "ORCHESTRA_HOME" not in os.environ or Home().path == Home(inherited.get("ORCHESTRA_HOME")).path:
        _under = under
        for name in inherited.keys() & names:
            os.environ.setdefault(name, inherited[name])


def _attempt_of(supervisor: int) -> Path | None:
    """A supervisor holds the file `processes` of its attempt's folder open."""
    import psutil

    try:
        held = [Path(file.path) for file in psutil.Process(supervisor).open_files()]
    except psutil.NoSuchProcess:
        return None
    return next((path.parent for path in held if path.match("attempts/*/*/processes")), None)


def _ancestors() -> Iterator[_Ancestor]:
    """Nearest first, as far as they are ours to read."""
    if not os.path.exists("/proc/self/environ"):
        yield from _without_proc()
        return
    pid = os.getppid()
    while pid > 1:
        try:
            environ, command, stat = (
                Path(f"/proc/{pid}/{n}").read_bytes() for n in ("environ", "cmdline", "stat")
            )
        except OSError:
            return
        entries = (os.fsdecode(entry) for entry in environ.split(b"\0") if entry.startswith(b"ORCHESTRA_"))
        env = {name: value for name, _, value in (entry.partition("=") for entry in entries)}
        yield _Ancestor(pid, os.fsdecode(command).split("\0"), env)
        pid = int(stat.rpartition(b")")[2].split()[1])


def _without_proc() -> Iterator[_Ancestor]:
    import psutil

    try:
        for parent in psutil.Process().parents():
            yield _Ancestor(parent.pid, parent.cmdline(), parent.environ())
    except psutil.Error:
        return
