"""Filling and draining Orchestra's queue, on either engine."""

from benchmarks.measure import PAYLOAD, timed
from orchestra import NewTask, Orchestra, Queue
from orchestra.store.database import Durability


def filled(count: int, durability: Durability, database: str = "queue.db") -> Queue:
    queue = Orchestra.open(database, durability=durability).queue("bench")
    queue.enqueue_many([NewTask(PAYLOAD)] * count)
    return queue


def drain(queue: Queue, batch: int = 1) -> float:
    """Tasks a second."""
    count = queue.counts().queued
    with timed() as watch:
        while claims := queue.claim("bench", batch):
            queue.ack_many(claims)
    assert queue.counts().done == count
    return count / watch.seconds
