"""Many processes claiming and acking on one SQLite file."""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

from benchmarks import ours
from benchmarks.measure import FORK, medians, timed
from benchmarks.table import Row, compared
from orchestra.store.sqlite.write_lock import WriteLock

PROCESSES = 16
SECONDS = 2
TASKS = 30_000


def rows() -> Iterator[Row]:
    [wait, rate], [plain_wait, plain_rate] = medians(partial(_crowd, True), partial(_crowd, False))
    work = f"{PROCESSES} processes on one file, no error"
    yield compared(f"{work}, worst wait", " ms", wait, "`busy_timeout`", plain_wait, at_most=1 / 5)
    yield compared(f"{work}, rate", "/s", rate, "`busy_timeout`", plain_rate)


def _crowd(takes_turns: bool) -> tuple[float, float]:
    """An error in any process fails the benchmark."""
    ours.filled(TASKS, "normal").database.close()
    if not takes_turns:
        # The same code, with the waiting left to SQLite.
        mock.patch.multiple(WriteLock, acquire=lambda *_: None, release=lambda *_: None).start()
    with ProcessPoolExecutor(PROCESSES, FORK) as processes:
        waits, cycles = zip(*processes.map(_cycle, [time.monotonic() + 1] * PROCESSES), strict=True)
    assert ours.filled(0, "normal").counts().done == sum(cycles)
    return max(waits) * 1000, sum(cycles) / SECONDS


def _cycle(start: float) -> tuple[float, int]:
    queue = ours.filled(0, "normal")
    time.sleep(max(0, start - time.monotonic()))
    worst, cycles = 0.0, 0
    while time.monotonic() < start + SECONDS:
        with timed() as claiming:
            claims = queue.claim("bench")
        with timed() as acking:
            queue.ack_many(claims)
        worst, cycles = max(worst, claiming.seconds, acking.seconds), cycles + len(claims)
    return worst, cycles
