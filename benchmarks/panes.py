"""The pane host against tmux."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.client import RELAY, session, stopping_daemons
from benchmarks.measure import cpu_percent, medians, require_modules, require_program, timed, wait_until
from benchmarks.table import Row, bounded, compared
from orchestra.workers.panes.client import Launch, PaneHost
from orchestra.workers.process.daemon import PANE_HOST

COLUMNS, LINES = 120, 40
FLOOD_BYTES = 30_000_000
LOG_LINES = {
    "plain": "2025-01-01 12:00:00 INFO compiled module {0} of the project in 12 ms, with no warnings\n",
    "coloured": "\x1b[2m12:00:00\x1b[0m \x1b[1;32mINFO\x1b[0m compiled \x1b[36mmodule {0}\x1b[0m in 12 ms\n",
}
# What a full-screen program prints for one frame: it places, colours and erases every row.
FRAME = "\x1b[?25l{}\x1b[?25h".format(
    "".join(
        f"\x1b[{row}H\x1b[1;3{row % 8}m{{0:>8}}\x1b[0m │ {'some text' * 9}\x1b[38;5;{row}m{row}%\x1b[0m\x1b[K"
        for row in range(1, LINES + 1)
    )
)
END = "THE-END"
FLOOD = f"read go < go; cat log; echo {END}; : > printed; exec sleep 600"
FULL_SCREEN = f"seq -f '%g {'of some text ' * 5}' 100; echo {END}; exec sleep 600"
READS, TURNS = 100, 10
IDLE_PANES = 200
IDLE_SECONDS = 5


def flood() -> Iterator[Row]:
    require_program("tmux")
    for kind, line in LOG_LINES.items():
        [rate], [peer] = medians(partial(_flood, _our_pane, line), partial(_flood, _tmux_pane, line))
        yield compared(f"A flood of {kind} log lines", " MB/s", rate, "tmux", peer, at_least=1.5)


def redraw() -> Iterator[Row]:
    require_program("tmux")
    require_modules("pyghostty")
    [rate], [peer] = medians(partial(_flood, _our_pane, FRAME), partial(_flood, _tmux_pane, FRAME))
    yield compared("Full redraws, with the extra `fast`", " MB/s", rate, "tmux", peer, at_least=1.5)


def screen() -> Iterator[Row]:
    require_program("tmux")
    [[ours, peer]] = medians(_reads)
    yield compared("Screen reads through MCP", "/s", ours, "tmux `capture-pane`", peer, at_least=2)


def idle() -> Iterator[Row]:
    [[memory, cpu]] = medians(_idle_host)
    yield bounded(f"{IDLE_PANES} idle panes, the host's memory", " MB", memory, under=100)
    yield bounded(f"{IDLE_PANES} idle panes, the host's CPU", "%", cpu, under=1)


# Runs a script in a pane, and gives a function that reads its screen.
Pane = Callable[[str], AbstractContextManager[Callable[[], str]]]


@contextmanager
def _our_pane(script: str) -> Iterator[Callable[[], str]]:
    with stopping_daemons() as home, PaneHost(home) as host:
        host.spawn([Launch("pane", ["sh", "-c", script], ".", os.environ, COLUMNS, LINES)])
        yield lambda: host.read_screen("pane").text


@contextmanager
def _mcp_pane(script: str) -> Iterator[Callable[[], str]]:
    with stopping_daemons() as home, session(RELAY) as client, PaneHost(home) as host:
        pane = client.call("open_pane", command="sh", args=["-c", script])["paneId"]
        host.resize(pane, COLUMNS, LINES)
        Path("sized").touch()
        yield lambda: client.call("read_pane", paneId=pane, mode="screen")["output"]


@contextmanager
def _tmux_pane(script: str) -> Iterator[Callable[[], str]]:
    command = [require_program("tmux"), "-S", "tmux.sock", "-f", os.devnull]

    def tmux(*arguments: str) -> str:
        return subprocess.check_output([*command, *arguments], text=True)

    tmux("new-session", "-d", "-x", str(COLUMNS), "-y", str(LINES), "sh", "-c", script)
    try:
        Path("sized").touch()
        yield partial(tmux, "capture-pane", "-p")
    finally:
        tmux("kill-server")


def _flood(pane: Pane, line: str) -> float:
    """Until the screen shows the last line, so that output which is parsed late still counts."""
    size = Path("log").write_bytes("".join(map(line.format, range(FLOOD_BYTES // len(line)))).encode())
    os.mkfifo("go")
    with pane(FLOOD) as read, timed() as watch:
        Path("go").write_text("\n")
        wait_until(Path("printed").exists)
        wait_until(lambda: END in read())
    return size / 1e6 / watch.seconds


def _reads() -> tuple[float, ...]:
    """Ours and tmux's. They take short turns, since a machine's speed drifts from second to second."""
    script = f"until [ -e sized ]; do sleep 0.1; done; {FULL_SCREEN}"
    with _mcp_pane(script) as ours, _tmux_pane(script) as peer:
        wait_until(lambda: END in ours() and END in peer())
        seconds: dict[Callable[[], str], list[float]] = {ours: [], peer: []}
        for read in [*[ours] * READS, *[peer] * READS] * TURNS:
            with timed() as watch:
                read()
            seconds[read].append(watch.seconds)
    return tuple(1 / statistics.median(taken) for taken in seconds.values())


def _idle_host() -> tuple[float, float]:
    """Each pane has filled its screen, and has been read."""
    names = [f"pane{number}" for number in range(IDLE_PANES)]
    with stopping_daemons() as home, PaneHost(home) as host:
        host.spawn(
            [Launch(name, ["sh", "-c", FULL_SCREEN], ".", os.environ, COLUMNS, LINES) for name in names]
        )
        for name in names:
            assert host.wait(name, text=END, timeout_ms=60_000).matched
            host.read_screen(name)
        pid = PANE_HOST.pid(home) or 0
        time.sleep(1)
        cpu = cpu_percent(pid, IDLE_SECONDS)
        return psutil.Process(pid).memory_info().rss / 1e6, cpu
