"""What each agent's own MCP process costs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil

from benchmarks.client import RELAY, session, stopping_daemons
from benchmarks.measure import medians, require_program, timed
from benchmarks.table import Row, compared
from orchestra.workers.process.daemon import SERVER

STARTS = 5


def rows() -> Iterator[Row]:
    require_program("node")
    hyperpanes = [require_program("hyperpanes-mcp")]
    [start, memory, first, server], [peer_start, peer_memory] = medians(
        _orchestra, partial(_starts, hyperpanes)
    )
    yield compared(
        "The relay's start, to its list of tools", " ms", start, "hyperpanes-mcp", peer_start, at_most=0.25
    )
    yield compared("The relay's memory", " MB", memory, "hyperpanes-mcp", peer_memory, at_most=0.25)
    yield compared("The first relay, which starts the server", " ms", first, "hyperpanes-mcp", peer_start)
    yield compared("The one server's memory", " MB", server, "hyperpanes-mcp", peer_memory)


def _orchestra() -> tuple[float, ...]:
    with stopping_daemons() as home:
        first, _ = _start(RELAY)
        return *_starts(RELAY), first, psutil.Process(SERVER.pid(home)).memory_info().rss / 1e6


def _starts(command: Sequence[str]) -> tuple[float, ...]:
    return tuple(map(median, zip(*(_start(command) for _ in range(STARTS)), strict=True)))


def _start(command: Sequence[str]) -> tuple[float, float]:
    with ExitStack() as stack:
        with timed() as watch:
            client = stack.enter_context(session(command))
            assert client.ask("tools/list")["tools"]
        return watch.seconds * 1000, psutil.Process(client.pid).memory_info().rss / 1e6
