"""Running `true` again and again, with a record of each run."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks import ours
from benchmarks.measure import medians, require_program, timed
from benchmarks.table import Row, compared
from orchestra.workers import Worker

TASKS = 1_000
SLOTS = 2


def rows() -> Iterator[Row]:
    require_program("parallel")
    [rate], [peer] = medians(_orchestra, _parallel)
    yield compared(f"The worker on `true`, {SLOTS} slots", "/s", rate, "GNU parallel", peer, at_least=1.25)


def _orchestra() -> float:
    # A joblog is never synced either.
    queue = ours.filled(TASKS, "normal")
    with timed() as watch:
        Worker(queue, ["true"], count=SLOTS).run()
    assert queue.counts().done == TASKS
    return TASKS / watch.seconds


def _parallel() -> float:
    command = ["parallel", "--jobs", str(SLOTS), "--joblog", "joblog", "true"]
    with timed() as watch:
        subprocess.run(command, input=b"x\n" * TASKS, check=True, capture_output=True)
    assert len(Path("joblog").read_text().splitlines()) == 1 + TASKS
    return TASKS / watch.seconds
