"""What a claim and its ack cost behind a backlog."""

import statistics
from collections.abc import Iterator

from benchmarks import ours
from benchmarks.measure import PAYLOAD, ROUNDS, medians, timed
from benchmarks.table import Row, compared
from orchestra import NewTask, Queue

CYCLES = 200
TURNS = 5 * ROUNDS
CHUNK = 10_000
BACKLOGS = {"queued": 1_000_000, "blocked": 100_000, "delayed": 100_000}


def rows() -> Iterator[Row]:
    # Filling takes far longer than measuring, so the turns are taken inside one trial.
    [[shallow, *deep]] = medians(_costs, rounds=1)
    for (kind, size), cost in zip(BACKLOGS.items(), deep, strict=True):
        yield compared(
            f"Claim and ack behind {size:,} {kind}", " µs", cost, "no backlog", shallow, at_most=1.5
        )


def _costs() -> tuple[float, ...]:
    queues = [ours.filled(0, "normal"), *map(_with_backlog, BACKLOGS)]
    turns = [[_microseconds(queue) for queue in queues] for _ in range(TURNS)]
    return tuple(statistics.median(costs) for costs in zip(*turns, strict=True))


def _with_backlog(kind: str) -> Queue:
    queue = ours.filled(0, "normal", f"{kind}.db")
    # Those that cannot be claimed would otherwise come first.
    task = {
        "queued": NewTask(PAYLOAD),
        "blocked": NewTask(PAYLOAD, priority=1, depends_on=[queue.enqueue(delay=3600)]),
        "delayed": NewTask(PAYLOAD, priority=1, delay=3600),
    }[kind]
    for _ in range(BACKLOGS[kind] // CHUNK):
        queue.enqueue_many([task] * CHUNK)
    return queue


def _microseconds(queue: Queue) -> float:
    queue.enqueue_many([NewTask(PAYLOAD)] * CYCLES)
    with timed() as watch:
        for _ in range(CYCLES):
            [claim] = queue.claim("bench")
            claim.ack()
    return watch.seconds / CYCLES * 1e6
