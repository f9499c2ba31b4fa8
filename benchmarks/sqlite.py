"""Draining a SQLite queue from one process."""

from collections.abc import Iterator
from functools import partial

from benchmarks import ours
from benchmarks.measure import PAYLOAD, medians, require_modules, timed
from benchmarks.table import Row, compared
from orchestra.store.database import Durability
from orchestra.workers import Worker

TASKS = 10_000
SYNCED_TASKS = 2_000
CLEAR_EVERY = 100


def drain() -> Iterator[Row]:
    require_modules("persistqueue")
    [one], [worker], [keeping], [clearing] = medians(
        partial(_orchestra, TASKS, "normal"),
        partial(_worker, TASKS, "normal"),
        partial(_persist_queue, TASKS, "normal"),
        partial(_persist_queue, TASKS, "normal", clears=True),
    )
    for work, rate, target in (("a claim and an ack each", one, 1.2), ("through `Worker`", worker, 1.75)):
        work = f"SQLite, drain {TASKS:,}, {work}"
        yield compared(work, "/s", rate, "persist-queue", keeping, at_least=target)
        yield compared(work, "/s", rate, "persist-queue, deleting its history", clearing, at_least=target)
    yield from _synced()


def _synced() -> Iterator[Row]:
    trials = (_orchestra, _worker, _persist_queue)
    [one], [worker], [peer] = medians(*(partial(trial, SYNCED_TASKS, "full") for trial in trials))
    work = f"SQLite, drain {SYNCED_TASKS:,}, every commit synced"
    yield compared(f"{work}, a claim and an ack each", "/s", one, "persist-queue", peer, at_least=1.25)
    yield compared(f"{work}, through `Worker`", "/s", worker, "persist-queue", peer, at_least=1.25)


def batches() -> Iterator[Row]:
    require_modules("huey")
    [rate], [peer] = medians(partial(_orchestra, TASKS, "normal", batch=100), _huey)
    yield compared("SQLite, batches of 100", "/s", rate, "huey", peer, at_least=2)


def _orchestra(count: int, durability: Durability, batch: int = 1) -> float:
    return ours.drain(ours.filled(count, durability), batch)


def _worker(count: int, durability: Durability) -> float:
    queue = ours.filled(count, durability)
    with timed() as watch:
        Worker(queue, lambda task: None).run()
    assert queue.counts().done == count
    return count / watch.seconds


def _persist_queue(count: int, durability: Durability, clears: bool = False) -> float:
    """Each `get` steps over all the acked rows, unless they are cleared."""
    from persistqueue import SQLiteAckQueue

    queue = SQLiteAckQueue("queue")
    # It has no option for this.
    queue._putter.execute("PRAGMA synchronous = off")
    for _ in range(count):
        queue.put(PAYLOAD)
    queue._putter.execute(f"PRAGMA synchronous = {durability}")
    queue._putter.execute("PRAGMA wal_checkpoint")
    with timed() as watch:
        for number in range(1, count + 1):
            queue.ack(id=queue.get(block=False, raw=True)["pqid"])
            if clears and number % CLEAR_EVERY == 0:
                queue.clear_acked_data(keep_latest=0)
    assert queue.qsize() == queue.unack_count() == 0
    return count / watch.seconds


def _huey() -> float:
    """Its storage alone, which has neither batches nor acks."""
    from huey.storage import SqliteStorage

    storage = SqliteStorage(filename="queue.db")
    storage.conn.execute("PRAGMA synchronous = normal")
    for _ in range(TASKS):
        storage.enqueue(PAYLOAD.encode())
    with timed() as watch:
        taken = sum(1 for _ in iter(storage.dequeue, None))
    assert taken == TASKS
    return TASKS / watch.seconds
