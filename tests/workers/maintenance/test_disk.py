"""No disk has 1000000T free, so that setting is a low disk."""

import threading
from contextlib import contextmanager

import pytest

from orchestra import config
from orchestra.errors import InvalidInput
from orchestra.workers import Worker

from support import wait_until

TOO_MUCH = "1000000T"


@contextmanager
def running(worker):
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        yield thread
    finally:
        worker.stop()
        thread.join()


def test_a_low_disk_pauses_claims_says_why_and_resumes(engine, orchestra, home):
    queue = orchestra.queue("q")
    task = queue.enqueue("")
    config.set_value(home, "disk.min_free", TOO_MUCH)
    with running(Worker(queue, lambda _: "", count=2)) as thread:
        wait_until(lambda: "Low disk" in orchestra.why(task).reason)
        assert f"under 1000000 TiB (disk.min_free) is free for {home.path}" in orchestra.why(task).reason
        assert orchestra.task(task).claims == 0
        config.set_value(home, "disk.min_free", "1M")
        wait_until(lambda: not thread.is_alive())
    assert orchestra.task(task).state == "done"
    assert [event.type for event in orchestra.events() if not event.task_id] == ["disk-low", "disk-freed"]


def test_a_workers_own_minimum_wins_and_its_reason_ends_with_it(orchestra, home):
    queue = orchestra.queue("q")
    task = queue.enqueue("")
    with running(Worker(queue, lambda _: "", min_free=TOO_MUCH)):
        wait_until(lambda: "(--min-free)" in orchestra.why(task).reason)
    assert "No worker serves" in orchestra.why(task).reason
    config.set_value(home, "disk.min_free", TOO_MUCH)
    Worker(queue, lambda _: "", min_free="0").run()
    assert orchestra.task(task).state == "done"


def test_a_size_needs_its_unit(orchestra, home):
    with pytest.raises(InvalidInput, match="like 500M or 10G"):
        config.set_value(home, "disk.min_free", 10)
    with pytest.raises(InvalidInput, match="like 500M or 10G"):
        Worker(orchestra.queue("q"), "true", min_free="10")
