"""From the call that enqueues a task to its start in an idle worker of another process."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks import ours
from benchmarks.measure import FORK, cpu_percent, medians, require_modules
from benchmarks.table import Row, bounded, compared
from orchestra.workers import Worker

SAMPLES = 15
IDLE_SECONDS = 5


def rows() -> Iterator[Row]:
    require_modules("huey")
    [delay, cpu], [peer] = medians(_orchestra, _huey)
    yield compared("An idle worker's wake-up, p50", " ms", delay, "huey", peer, at_most=1 / 25)
    yield bounded("An idle worker's CPU", "%", cpu, under=0.5)


class Starts:
    """Tells the producer when each task began. The monotonic clock is the same in all processes."""

    def __init__(self) -> None:
        self._heard, self._told = FORK.Pipe(duplex=False)

    def tell(self, _: object = None) -> None:
        self._told.send(time.monotonic())

    def median_delay(self, enqueue: Callable[[], object]) -> float:
        pauses = random.Random(0)
        delays = []
        for _ in range(1 + SAMPLES):
            began = time.monotonic()
            enqueue()
            assert self._heard.poll(60)
            delays.append((self._heard.recv() - began) * 1000)
            time.sleep(pauses.uniform(0.05, 0.35))
        # The first includes the worker's start.
        return float(statistics.median(delays[1:]))


@contextmanager
def _running(work: Callable[[], object]) -> Iterator[int]:
    process = FORK.Process(target=work)
    process.start()
    try:
        yield process.pid or 0
    finally:
        process.kill()
        process.join()


def _orchestra() -> tuple[float, float]:
    starts = Starts()
    with _running(lambda: Worker(ours.filled(0, "normal"), starts.tell, forever=True).run()) as pid:
        return starts.median_delay(ours.filled(0, "normal").enqueue), cpu_percent(pid, IDLE_SECONDS)


def _huey() -> float:
    from huey import SqliteHuey

    starts = Starts()
    # Its choice is between syncing always and never.
    huey = SqliteHuey(filename="queue.db", fsync=False, results=False)
    task = huey.task(name="tell")(lambda: starts.tell())
    huey.storage.close()
    with _running(lambda: huey.create_consumer().run()):
        return starts.median_delay(task)
