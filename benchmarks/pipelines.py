"""How a pipeline's `map`, and a step that gathers it, grow with the number of items."""

from collections.abc import Iterator
from functools import partial

from benchmarks.measure import medians, timed
from benchmarks.table import Row, compared
from orchestra.workers import Pipeline

SMALL, LARGE = 1_000, 10_000


def rows() -> Iterator[Row]:
    [large], [small] = medians(partial(_map, LARGE), partial(_map, SMALL))
    work = f"`Pipeline.map` of {LARGE:,} items, gathered"
    yield compared(work, " s", large, f"{SMALL:,} items", small, at_most=12)


def _map(count: int) -> float:
    flow = Pipeline("bench")

    @flow.task
    def double(number: int) -> int:
        return 2 * number

    @flow.task
    def total(numbers: list[int]) -> int:
        return sum(numbers)

    with timed() as watch:
        result = flow.run(total(double.map(list(range(count)))))
    assert result == count * (count - 1)
    return watch.seconds
