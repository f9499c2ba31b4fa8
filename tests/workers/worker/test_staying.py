"""When a worker leaves, and what it refuses to start with."""

import pytest

from orchestra.errors import InvalidInput
from orchestra.queue import worker_registry
from orchestra.workers import Worker
from orchestra.workers.worker.slot import Slot

from support import cli, wait_until
from worker_process import add, drain, outcomes, working


@pytest.fixture
def stays(monkeypatch):
    """Waits until a worker has looked at its queue again, and has chosen to wait."""
    waits, look = [], Slot._claim_or_plan_wait

    def noted(slot, tx):
        job, pause = look(slot, tx)
        waits.extend([] if pause is None else [pause])
        return job, pause

    monkeypatch.setattr(Slot, "_claim_or_plan_wait", noted)
    return lambda: wait_until(lambda: waits)


def nothing(task):
    pass


def test_a_graph_with_one_root_uses_every_worker(engine, queue, gate, stays):
    root = queue.enqueue()
    for _ in range(3):
        add(queue, gate.script, after=[root])
    (claim,) = queue.claim("someone else", lease=600)
    with working(queue) as one, working(queue, count=2) as two:
        stays()
        claim.ack()
        gate.reached(3)
        gate.open()
        one.result(), two.result()
    assert queue.counts().done == 4


def test_a_delay_and_a_backoff_keep_it(orchestra, queue):
    task = queue.enqueue(delay=0.3)
    Worker(queue, lambda task: 1 / (task.attempts - 1)).run()
    assert outcomes(orchestra, task) == ["failed", "done"]


def test_a_dependency_in_another_queue_keeps_it(engine, orchestra, queue, stays):
    other = orchestra.queue("other")
    queue.enqueue(depends_on=[other.enqueue()])
    with working(queue, nothing) as worker:
        stays()
        drain(other, nothing)
        worker.result()
    assert queue.counts().done == 1


def test_anothers_lease_keeps_it_until_it_runs_out(engine, orchestra, queue):
    task = queue.enqueue()
    queue.claim("dead", lease=0.3)
    drain(queue, nothing)
    assert outcomes(orchestra, task) == ["expired", "done"]


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_it_leaves_a_doomed_chain_and_a_retry_revives_that(engine, orchestra, queue, ending):
    first = queue.enqueue(max_attempts=1)
    last = queue.enqueue(depends_on=[queue.enqueue(depends_on=[first])])
    if ending == "cancelled":
        orchestra.cancel(first)
    drain(queue, lambda task: 1 / 0)
    assert orchestra.task(last).waiting == "dependency-failed"
    assert first.id8 in str(orchestra.why(last))
    assert queue.purge() == 0
    orchestra.retry(first)
    drain(queue, nothing)
    assert queue.counts().done == 3


def test_it_leaves_a_paused_queue(orchestra, queue):
    queue.enqueue()
    queue.pause()
    drain(queue, nothing, count=3)
    assert queue.counts().queued == 1 and not orchestra.database.read(worker_registry.entries)


@pytest.mark.parametrize("options", [{"forever": True}, {"retry_window": 600}])
def test_it_can_be_asked_to_stay(queue, stays, options):
    with working(queue, nothing, **options) as worker:
        stays()
        queue.enqueue()
        wait_until(lambda: queue.counts().done)
        assert not worker.done()


def test_a_task_with_nothing_to_run_is_given_back(orchestra, queue):
    task = queue.enqueue()
    assert "Give the worker a command" in cli("worker", "-q", "q", expect=2).stderr
    assert (orchestra.task(task).state, orchestra.task(task).attempts) == ("queued", 0)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cuont": 2}, "Did you mean 'count'"),
        ({"count": 0}, "from 1 to"),
        ({"lease": 0}, "lease must be"),
        ({"retry_window": -1}, "retry_window must be"),
        ({"on_retry": "again"}, "'fresh' or 'continue'"),
        ({"copy": ".env"}, "list of globs"),
        ({"base": "main"}, "Ask for worktrees"),
        ({"worktree": True, "base": "mian"}, "Did you mean 'main'"),
        ({"worktree": True, "cwd": "."}, "need a git repository"),
        ({"remote": "origin"}, "no remote of that name"),
        ({"remote": "origin", "cwd": "."}, "Start in a clone"),
        ({"cwd": "missing"}, "does not exist"),
    ],
)
def test_bad_options_are_refused_before_any_claim(queue, repo, options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        Worker(queue, "true", **{"cwd": repo, **options})
