"""How reading, checking and storing a plan grows with its size."""

import resource
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import medians, timed
from benchmarks.table import Row, compared
from orchestra import Orchestra
from orchestra.plan import submit
from orchestra.plan.formats.source import Source
from orchestra.queue.task import Creator
from orchestra.workers.plans import compile_plan

SMALL, LARGE = 10_000, 100_000


def rows() -> Iterator[Row]:
    large, small = medians(partial(_submit, LARGE), partial(_submit, SMALL))
    for what, unit, ours, base in zip(("time", "memory"), (" s", " MB"), large, small, strict=True):
        yield compared(f"A plan of {LARGE:,} tasks, {what}", unit, ours, f"{SMALL:,} tasks", base, at_most=12)


def _submit(count: int) -> tuple[float, float]:
    path = Path("plan.toml")
    with path.open("w") as plan:
        for number in range(count):
            after = sorted({f"t{number // 2}", f"t{number // 3}"}) if number else []
            plan.write(f'[[task]]\nkey = "t{number}"\nrun = "true"\nafter = {after}\n')
    with Orchestra.open() as orchestra:
        before = _peak_megabytes()
        with timed() as watch:
            compiled = compile_plan(Source.from_file(path), Path.cwd())
            orchestra.database.write(submit.submit, compiled, Creator())
        grown = _peak_megabytes() - before
        assert orchestra.queue(compiled.goal.queue).counts().queued == count
    return watch.seconds, grown


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )
