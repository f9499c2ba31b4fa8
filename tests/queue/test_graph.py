"""Dependencies, dedupe, goals, and why a task waits."""

import pytest

from orchestra import Conflict, InvalidInput, NewTask, NotFound
from orchestra.queue import graph


def test_a_diamond_across_queues_waits_for_both_parents(queue, orchestra):
    other = orchestra.queue("other")
    root = queue.enqueue()
    sides = other.enqueue_many([NewTask(depends_on=[root]), NewTask(depends_on=[root.id, root.id])])
    last = queue.enqueue(depends_on=sides, priority=9)
    assert (last.depends_on, last.waiting) == (tuple(side.id for side in sides), "dependencies")
    assert other.claim("w") == []
    [claim] = queue.claim("w", count=9)
    claim.ack()
    left, right = other.claim("w", count=9)
    left.ack()
    assert queue.claim("w") == []
    assert orchestra.why(last).blocked_by[0].id == right.task.id
    right.ack()
    assert orchestra.task(last).waiting is None
    assert queue.claim("w")[0].task.id == last.id
    assert queue.enqueue(depends_on=[root]).waiting is None


def test_parents_acked_in_one_batch_each_count(queue):
    keys = ["a", "b", "c"]
    children = [NewTask("+".join(keys[:n]), depends_on=keys[:n]) for n in (1, 2, 3)]
    queue.enqueue_many([*(NewTask(key=key) for key in keys), *children])
    queue.ack_many(queue.claim("w", count=2))
    assert [claim.task.payload for claim in queue.claim("w", count=9)] == ["", "a", "a+b"]


def test_an_unknown_dependency_refuses_the_whole_batch(queue, orchestra):
    for parent in ("nothing", "later", "itself", "nul\0", "\ud800"):
        with pytest.raises(NotFound, match="Unknown dependency"):
            queue.enqueue_many([NewTask(), NewTask(key="itself", depends_on=[parent]), NewTask(key="later")])
    assert (orchestra.queues(), orchestra.events()) == ({}, [])


def test_a_failed_ancestor_is_named_and_its_retry_revives_the_chain(queue, orchestra):
    other = orchestra.queue("other")
    root = queue.enqueue(max_attempts=1)
    grandchild = other.enqueue(depends_on=[other.enqueue(depends_on=[root])])
    endings = {
        "failed: broke.": lambda claim: claim.nack("broke\nat length", requeue=False),
        "is dead after 2 attempts: broke.": lambda claim: claim.nack("broke"),
        "was cancelled.": lambda claim: orchestra.cancel(claim.task),
    }
    for words, end in endings.items():
        end(queue.claim("w")[0])
        assert [task.waiting for task in other.tasks()] == ["dependency-failed"] * 2
        why = orchestra.why(grandchild)
        assert (why.reason, why.fix) == (f"Its dependency {root.id8} {words}", f"orchestra retry {root.id8}")
        assert not orchestra.database.read(graph.can_go_on, "other")
        assert queue.purge() == 0
        with pytest.raises(Conflict, match=f"waits for {root.id8}"):
            orchestra.retry(grandchild)
        orchestra.retry(root)
        assert [task.waiting for task in other.tasks()] == ["dependencies"] * 2
        assert orchestra.database.read(graph.can_go_on, "other")
    for one in (queue, other, other):
        one.claim("w")[0].ack()
    assert orchestra.task(grandchild).state == "done"


def test_a_cancelled_dependent_keeps_count_of_its_parents(queue, orchestra):
    child = queue.enqueue(depends_on=[queue.enqueue()])
    orchestra.cancel(child)
    queue.claim("w")[0].ack()
    assert [event.type for event in orchestra.events() if event.task_id == child.id][-1] == "cancelled"
    assert orchestra.retry(child).waiting is None
    assert queue.claim("w")[0].task.id == child.id


def test_why_names_every_wait(queue, clock, orchestra):
    task = queue.enqueue(delay=90)
    child = orchestra.queue("other").enqueue(depends_on=[task])
    assert "delay of 1m30s" in orchestra.why(task).reason
    clock.advance(90)
    for one in (task, child):
        assert "No worker serves the queue build" in orchestra.why(one).reason
        assert orchestra.why(one).fix == "orchestra worker --queue build -- COMMAND"
    queue.pause()
    for one in (task, child):
        assert str(orchestra.why(one)).endswith("Its queue build is paused. Try: orchestra resume build")
    assert not orchestra.database.read(graph.can_go_on, "other")
    queue.resume()
    [claim] = queue.claim("ann")
    assert str(orchestra.why(task)) == "Worker ann is running it, on attempt 1 of 5."
    clock.advance(31)
    assert "The lease of ann has expired" in orchestra.why(task).reason
    claim.ack()
    assert str(orchestra.why(task)) == "It needs nothing more, and has no branch."


def test_a_dedupe_key_is_held_in_its_queue_while_the_task_lives(queue, orchestra):
    first = queue.enqueue("first", dedupe_key="k")
    again = queue.enqueue("discarded", dedupe_key="k", priority=5)
    assert (again, again.deduplicated, first.deduplicated) == (first, True, False)
    assert not orchestra.queue("other").enqueue(dedupe_key="k").deduplicated
    [claim] = queue.claim("w")
    assert queue.enqueue(dedupe_key="k").id == first.id
    claim.ack()
    new, twin, child = queue.enqueue_many(
        [NewTask(dedupe_key="k"), NewTask(dedupe_key="k", key="twin"), NewTask(depends_on=["twin"])]
    )
    assert (new.deduplicated, twin.deduplicated) == (False, True)
    assert child.depends_on == (new.id,) == (twin.id,) != (first.id,)


def test_a_retry_does_not_collide_with_a_newer_holder_of_its_key(queue, orchestra):
    old = queue.enqueue(dedupe_key="k")
    queue.claim("w")[0].nack(requeue=False)
    new = queue.enqueue(dedupe_key="k")
    with pytest.raises(Conflict, match=f"newer task {new.id} holds its dedupe key"):
        orchestra.retry(old)
    orchestra.cancel(new)
    orchestra.retry(old)
    assert queue.enqueue(dedupe_key="k").id == old.id
    assert [task.state for task in queue.tasks()] == ["queued", "cancelled"]


def test_tasks_and_goals_are_found_by_their_names(queue, orchestra):
    joined = "👩\N{ZERO WIDTH JOINER}💻"
    one, two, odd = queue.enqueue_many(
        [NewTask(key="api", goal="a/b"), NewTask(key="api", goal="c"), NewTask(key=joined, goal=joined)]
    )
    elsewhere = orchestra.queue("other").enqueue(goal="c")
    assert orchestra.goal("c") == [two, elsewhere]
    assert orchestra.goal(joined) == [odd]
    for name, task in {"a/b/api": one, "c/api": two, joined: odd, one.id8.upper(): one}.items():
        assert orchestra.task(name).id == task.id
    [bare] = queue.enqueue_many([NewTask(key="api")])
    with pytest.raises(InvalidInput, match=f"could be a/b/api, c/api, {bare.id8}"):
        orchestra.task("api")
    with pytest.raises(NotFound, match="Did you mean 'api'"):
        orchestra.task("apii")
    for name in ("", "%", "nul\0", "\ud800"):
        for find in (orchestra.task, orchestra.goal):
            with pytest.raises(NotFound):
                find(name)
