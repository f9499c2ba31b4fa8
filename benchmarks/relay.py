"""What each agent's own MCP process costs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil

from benchmarks.client import RELAY, Client, session, stopping_daemons
from benchmarks.measure import medians, require_program, timed
from benchmarks.table import Row, compared
from orchestra.workers.process.daemon import SERVER

STARTS = 5


def rows() -> Iterator[Row]:
    require_program("node")
    hyperpanes = [require_program("hyperpanes-mcp")]
    [start, memory, first, first_call, server], [peer_start, peer_memory] = medians(
        _orchestra, partial(_starts, hyperpanes)
    )
    yield compared(
        "The relay's start, to its list of tools", " ms", start, "hyperpanes-mcp", peer_start, at_most=0.25
    )
    yield compared("The relay's memory", " MB", memory, "hyperpanes-mcp", peer_memory, at_most=0.25)
    yield compared(
        "The first relay, which starts the server, to its list of tools",
        " ms",
        first,
        "hyperpanes-mcp",
        peer_start,
        at_most=1,
    )
    yield compared(
        "The first relay, to the reply to its first call",
        " ms",
        first_call,
        "hyperpanes-mcp's list",
        peer_start,
    )
    yield compared("The one server's memory", " MB", server, "hyperpanes-mcp", peer_memory)


def _orchestra() -> tuple[float, ...]:
    with stopping_daemons() as home:
        with ExitStack() as stack, timed() as called:
            client, first = _to_list_of_tools(stack, RELAY)
            client.call("list_queues")
        server = psutil.Process(SERVER.pid(home)).memory_info().rss / 1e6
        return *_starts(RELAY), first, called.seconds * 1000, server


def _starts(command: Sequence[str]) -> tuple[float, ...]:
    return tuple(map(median, zip(*(_start(command) for _ in range(STARTS)), strict=True)))


def _start(command: Sequence[str]) -> tuple[float, float]:
    with ExitStack() as stack:
        client, milliseconds = _to_list_of_tools(stack, command)
        return milliseconds, psutil.Process(client.pid).memory_info().rss / 1e6


def _to_list_of_tools(stack: ExitStack, command: Sequence[str]) -> tuple[Client, float]:
    with timed() as watch:
        client = stack.enter_context(session(command))
        assert client.ask("tools/list")["tools"]
    return client, watch.seconds * 1000
