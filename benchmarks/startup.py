"""`python -m benchmarks.startup`: how long commands take to start, against `python -c pass`."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil

from benchmarks.client import RELAY, session, stopping_daemons
from benchmarks.measure import medians, timed
from benchmarks.table import Row, bounded, compared, machine, markdown

STARTS = 15
ORCHESTRA = RELAY[0]


def rows() -> Iterator[Row]:
    [[bare, help_, status, relay, memory]] = medians(_starts)
    for work, ours, target in (
        ("`orchestra --help`", help_, 7),
        ("`orchestra status`, with the server up", status, 10),
        ("The relay, to its list of tools", relay, 4),
    ):
        yield compared(work, " ms", ours, "`python -c pass`", bare, at_most=target)
    yield bounded("The relay's resident memory", " MB", memory, under=18)


def _starts() -> tuple[float, ...]:
    """They take turns, so that all meet the same noise."""
    with stopping_daemons():
        _run(ORCHESTRA, "enqueue", "queue", "payload")
        with session(RELAY) as client:
            client.ask("tools/list")
            memory = psutil.Process(client.pid).memory_info().rss / 1e6
        trials: list[Callable[[], float]] = [
            partial(_run, sys.executable, "-c", "pass"),
            partial(_run, ORCHESTRA, "--help"),
            partial(_run, ORCHESTRA, "status"),
            _list_tools,
        ]
        turns = [[trial() for trial in trials] for _ in range(STARTS)]
    return *map(median, zip(*turns, strict=True)), memory


def _run(*command: str) -> float:
    with timed() as watch:
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return watch.seconds * 1000


def _list_tools() -> float:
    with ExitStack() as stack, timed() as watch:
        assert stack.enter_context(session(RELAY)).ask("tools/list")["tools"]
    return watch.seconds * 1000


if __name__ == "__main__":
    print(f"{markdown(rows())}\n\n{machine()}")
