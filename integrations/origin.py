"""Who is calling, and from where. The relay imports this: standard library only."""

import os
from collections import namedtuple
from collections.abc import Iterator

from orchestra import compat
from orchestra.home import Home

_OURS = ("HOME", "DB", "CONFIG", "TOKEN", "PANE_ID", "RUNNER")


# Not typing.NamedTuple, whose import the relay cannot afford.
class Origin(namedtuple("Origin", "token cwd env")):
    token: str
    cwd: str
    env: dict[str, str]


def of_this_process(home: Home) -> Origin:
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        cwd = "/"
    return Origin(compat.read(os.environ, "ORCHESTRA_TOKEN") or home.root_token(), cwd, dict(os.environ))


def recover_identity() -> None:
    """Some MCP clients strip the environment. A process under a pane or a task must not pass for the root."""
    if compat.read(os.environ, "ORCHESTRA_TOKEN"):
        return
    for inherited in _ancestor_environments():
        if "ORCHESTRA_TOKEN" in inherited and "ORCHESTRA_HOME" in inherited:
            if "ORCHESTRA_HOME" not in os.environ or Home().path == Home(inherited["ORCHESTRA_HOME"]).path:
                for name in (f"ORCHESTRA_{name}" for name in _OURS):
                    if name in inherited:
                        os.environ.setdefault(name, inherited[name])
            return


def _ancestor_environments() -> Iterator[dict[str, str]]:
    """Nearest first, as far as they are ours to read."""
    if not os.path.exists("/proc/self/environ"):
        yield from _without_proc()
        return
    pid = os.getppid()
    while pid > 1:
        try:
            with open(f"/proc/{pid}/environ", "rb") as environ, open(f"/proc/{pid}/stat", "rb") as stat:
                entries = [entry for entry in environ.read().split(b"\0") if entry.startswith(b"ORCHESTRA_")]
                pid = int(stat.read().rpartition(b")")[2].split()[1])
        except OSError:
            return
        yield {name: value for name, _, value in (os.fsdecode(entry).partition("=") for entry in entries)}


def _without_proc() -> Iterator[dict[str, str]]:
    import psutil

    try:
        for parent in psutil.Process().parents():
            yield parent.environ()
    except psutil.Error:
        return
