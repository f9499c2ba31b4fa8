"""Workers that run Python functions."""

import asyncio
import sys
import threading

import anyio
import pytest

from orchestra.workers import GiveUp

from support import wait_until
from worker_process import add, drain, outcomes, working


def double(task):
    return {"twice": int(task.payload) * 2}


async def double_later(task):
    await asyncio.sleep(0)
    return double(task)


@pytest.mark.parametrize("function", [double, double_later])
def test_what_it_returns_is_the_result(engine, queue, function):
    for number in range(12):
        queue.enqueue(str(number))
    drain(queue, function, count=3)
    assert [(t.result, t.claims) for t in queue.tasks()] == [(f'{{"twice": {2 * n}}}', 1) for n in range(12)]


def give_up(task):
    raise GiveUp("No such customer.")


@pytest.mark.parametrize(
    ("function", "state", "attempts", "error"),
    [
        (double, "dead", 2, "ValueError: invalid literal"),
        (double_later, "dead", 2, "ValueError: invalid literal"),
        (lambda task: sys.exit(3), "dead", 2, "SystemExit: 3"),
        (lambda task: object(), "dead", 2, "not JSON serializable"),
        (lambda task: "x" * 2**21, "dead", 2, "over the limit of 1 MiB"),
        (give_up, "failed", 1, "No such customer."),
    ],
)
def test_failures(orchestra, queue, function, state, attempts, error):
    task = queue.enqueue("not a number", max_attempts=2)
    drain(queue, function)
    task = orchestra.task(task)
    assert (task.state, task.attempts) == (state, attempts) and error in task.error.partition("\n")[0]


def test_coroutines_share_one_loop(queue):
    barrier = asyncio.Barrier(3)
    for _ in range(3):
        queue.enqueue()
    drain(queue, lambda task: barrier.wait(), count=3)
    assert sorted(task.result for task in queue.tasks()) == ["0", "1", "2"]


def test_a_task_with_a_spec_runs_its_own_command(queue):
    add(queue, 'printf command >"$ORCHESTRA_RESULT_FILE"')
    queue.enqueue()
    drain(queue, lambda task: "function")
    assert [task.result for task in queue.tasks()] == ["command", "function"]


@pytest.mark.parametrize("ending", ["timeout", "cancelled", "released"])
def test_a_coroutine_is_cancelled(orchestra, queue, ending):
    task, started, ended = queue.enqueue(max_attempts=1), threading.Event(), threading.Event()

    async def for_ever(task):
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    with working(queue, for_ever, timeout=0.2 if ending == "timeout" else None) as worker:
        assert started.wait(60)
        if ending == "cancelled":
            orchestra.cancel(task)
        if ending == "released":
            worker.stop()
        worker.result()
    assert ended.is_set() and outcomes(orchestra, task) == [ending]


def test_a_function_past_its_timeout_loses_the_task(orchestra, queue):
    task = queue.enqueue(lease=1)

    def stuck_at_first(task):
        wait_until(lambda: task.attempts > 1 or queue.counts().done)
        return str(task.attempts)

    with working(queue, stuck_at_first, timeout=0.1):
        wait_until(lambda: queue.counts().claimed)
        drain(queue, stuck_at_first, lease=60)
    assert (orchestra.task(task).result, outcomes(orchestra, task)) == ("2", ["expired", "done"])


def test_a_function_that_finishes_while_stopping_counts(orchestra, queue):
    first, second, go_on = queue.enqueue(), queue.enqueue(), threading.Event()
    started = threading.Event()
    with working(queue, lambda task: started.set() or go_on.wait(60)) as worker:
        assert started.wait(60)
        worker.stop()
        go_on.set()
    assert (outcomes(orchestra, first), outcomes(orchestra, second)) == (["done"], [])
