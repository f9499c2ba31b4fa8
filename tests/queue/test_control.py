"""Cancel, retry, pause and purge, and the record that is kept of it all."""

import pytest

from orchestra import Conflict, NewTask, NotFound, StaleLease
from orchestra.queue import control

GOAL = control.Group("goal", "export")


def test_cancel_ends_a_queued_or_running_task_only(queue, clock, orchestra):
    done, running, delayed = queue.enqueue_many([NewTask(), NewTask(), NewTask(delay=5)])
    finished, claim = queue.claim("w", count=2)
    finished.ack()
    assert [orchestra.cancel(task).state for task in (running, delayed, delayed)] == ["cancelled"] * 3
    with pytest.raises(StaleLease, match="is now cancelled"):
        claim.ack()
    with pytest.raises(Conflict, match="already done"):
        orchestra.cancel(done)
    clock.advance(60)
    assert queue.claim("w") == []
    assert orchestra.task(running).history[0].outcome == "cancelled"


def test_retry_grants_the_same_attempts_again_and_keeps_feedback(queue, orchestra):
    task = queue.enqueue(max_attempts=2)
    with pytest.raises(Conflict, match="is queued"):
        orchestra.retry(task)
    orchestra.cancel(task)
    with pytest.raises(Conflict, match="takes no feedback"):
        orchestra.retry(task, "too early")
    assert orchestra.task(task).state == "cancelled"
    orchestra.retry(task)
    for said in ("try harder", None):
        assert [queue.claim("w")[0].nack(delay=0) for _ in range(2)] == ["queued", "dead"]
        orchestra.retry(task, said)
    assert [one.feedback for one in orchestra.task(task).history] == [None, "try harder", None, None]


def test_a_paused_queue_takes_tasks_and_acks_but_gives_no_claims(queue, orchestra):
    queue.enqueue()
    [running] = queue.claim("w")
    queue.pause()
    queue.pause()
    assert queue.enqueue().waiting == "paused"
    assert queue.claim("w") == []
    assert orchestra.queue("other").enqueue().waiting is None
    running.ack()
    queue.resume()
    assert len(queue.claim("w")) == 1
    assert [event.type for event in orchestra.events() if not event.task_id] == ["paused", "resumed"]


def test_a_paused_goal_holds_its_own_tasks_in_every_queue(queue, orchestra):
    other = orchestra.queue("other")
    queue.enqueue(goal="export")
    [running] = queue.claim("w")
    orchestra.database.write(control.set_paused, GOAL, True)
    running.release()
    added = other.enqueue(goal="export")
    free = queue.enqueue(goal="import")
    assert [task.waiting for task in orchestra.goal("export")] == ["paused"] * 2
    assert orchestra.why(added).fix == "orchestra resume export"
    assert [claim.task.id for claim in queue.claim("w", count=9) + other.claim("w")] == [free.id]
    orchestra.database.write(control.set_paused, GOAL, False)
    assert len(queue.claim("w") + other.claim("w")) == 2


def test_purge_keeps_live_tasks_and_what_an_unfinished_one_needs(queue, orchestra):
    other = orchestra.queue("other")
    lone, root = queue.enqueue(), queue.enqueue()
    needy = other.enqueue(depends_on=[queue.enqueue(depends_on=[root])])
    queue.ack_many(queue.claim("w", count=2))
    queue.claim("w")[0].ack()
    live = queue.enqueue()
    assert queue.purge() == 1
    with pytest.raises(NotFound):
        orchestra.task(lone)
    with pytest.raises(NotFound):
        queue.enqueue(depends_on=[lone])
    other.claim("w")[0].nack(requeue=False)
    assert queue.purge() == 0
    orchestra.retry(needy)
    other.claim("w")[0].ack()
    assert (queue.purge(), queue.tasks(), other.counts().done) == (2, [live], 1)


def test_purging_a_goal_leaves_the_rest_of_its_queue(queue, orchestra):
    queue.enqueue_many([NewTask(goal="export"), NewTask(goal="import"), NewTask()])
    queue.ack_many(queue.claim("w", count=3))
    assert orchestra.database.write(control.purge, GOAL) == 1
    assert [task.goal_id for task in queue.tasks()] == ["import", None]


def test_every_transition_is_an_event_and_every_claim_an_attempt(queue, clock, orchestra):
    began = clock.now
    task = queue.enqueue(goal="export")
    child = queue.enqueue(depends_on=[task])
    queue.claim("a")[0].nack("oops", delay=0)
    queue.claim("b")[0].release()
    queue.claim("c")
    clock.advance(30)
    queue.claim("d")
    orchestra.cancel(task)
    orchestra.retry(task)
    queue.claim("e")[0].ack()

    logged = orchestra.events()
    assert [(one.type, one.state, one.attempt) for one in logged if one.task_id == task.id] == [
        ("enqueued", "queued", None),
        *[("claimed", "claimed", 1), ("nacked", "queued", 1)],
        *[("claimed", "claimed", 2), ("released", "queued", 2)],
        *[("claimed", "claimed", 3), ("expired", "queued", 3)],
        *[("claimed", "claimed", 4), ("cancelled", "cancelled", 4), ("retried", "queued", 4)],
        *[("claimed", "claimed", 5), ("acked", "done", 5)],
    ]
    assert (logged[0].at, logged[0].queue, logged[0].goal_id) == (began, "build", "export")
    assert (logged[-1].type, logged[-1].task_id) == ("unblocked", child.id)
    assert orchestra.events(after=logged[2].seq, limit=4) == logged[3:7]
    history = orchestra.task(task).history
    assert [(one.worker, one.outcome, one.ended_at - one.started_at) for one in history] == [
        *[("a", "failed", 0), ("b", "released", 0), ("c", "expired", 30)],
        *[("d", "cancelled", 0), ("e", "done", 0)],
    ]
    assert history[0].error == "oops"


def test_tasks_are_listed_by_state_and_in_pages(queue, orchestra):
    tasks = queue.enqueue_many([NewTask()] * 5)
    queue.claim("w")[0].ack()
    assert queue.tasks("queued", after=tasks[1].seq, limit=2) == tasks[2:4]
    assert (queue.tasks("queued", limit=0), len(queue.tasks(limit=True))) == ([], 1)
    assert [task.id for task in queue.tasks(state="done")] == [tasks[0].id]
    assert orchestra.queues() == {"build": queue.counts()}
