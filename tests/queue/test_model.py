"""Random histories, on the real queue and on a model that is small enough to trust."""

import itertools
from contextlib import nullcontext
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from orchestra import Conflict, StaleLease
from orchestra.queue import control, graph

LIVE, FAILED = ("queued", "claimed"), ("failed", "dead", "cancelled")
SIDES = st.sampled_from([0, 0, 0, 1])
# Counted back from the newest, so that small draws meet the tasks and claims that are still in play.
PICKS = st.integers(0, 3)
DELAYS = st.sampled_from([0, 0, 0, 2])


@dataclass(eq=False)
class Model:
    id: str
    side: int
    priority: int
    available_at: float
    allowance: int
    max_attempts: int
    key: str | None
    in_goal: bool
    parents: list
    state: str = "queued"
    attempts: int = 0
    token: int = 0
    deadline: float = 0
    result: str | None = None

    def ancestors(self):
        return {one for parent in self.parents for one in (parent, *parent.ancestors())}


def pick(items, back):
    return items[-1 - back % len(items)]


def raises_unless(allowed, error):
    return nullcontext() if allowed else pytest.raises(error)


class Machine(RuleBasedStateMachine):
    def __init__(self, orchestra, clock, name):
        super().__init__()
        self.orchestra, self.clock = orchestra, clock
        self.queues = [orchestra.queue(f"{name}-{side}") for side in (0, 1)]
        self.goal = control.Group("goal", name)
        self.tasks, self.claims, self.paused = [], [], {}

    def holder(self, side, key):
        return next(
            (t for t in self.tasks if key and (t.side, t.key) == (side, key) and t.state in LIVE), None
        )

    def is_paused(self, task):
        return self.paused.get(task.side) or (task.in_goal and self.paused.get("goal"))

    def waiting(self, task):
        if task.state != "queued":
            return None
        if any(one.state in FAILED for one in task.ancestors()):
            return "dependency-failed"
        if any(one.state != "done" for one in task.parents):
            return "dependencies"
        return "paused" if self.is_paused(task) else "delay" if task.available_at > self.clock.now else None

    def will_run(self, task):
        return task.state == "claimed" or (
            task.state == "queued"
            and not self.is_paused(task)
            and all(one.state == "done" or self.will_run(one) for one in task.parents)
        )

    def held(self, back):
        claim, task = pick(self.claims, back)
        return claim, task, task.state == "claimed" and task.token == claim.fencing_token

    @rule(
        side=SIDES,
        priority=st.integers(0, 1),
        delay=DELAYS,
        tries=st.integers(1, 2),
        key=st.sampled_from([None, None, "k"]),
        in_goal=st.booleans(),
        after=st.lists(PICKS, max_size=2),
        then_claim=st.booleans(),
    )
    def enqueue(self, side, priority, delay, tries, key, in_goal, after, then_claim):
        parents = [pick(self.tasks, back) for back in after if self.tasks]
        task = self.queues[side].enqueue(
            priority=priority,
            delay=delay,
            max_attempts=tries,
            dedupe_key=key,
            goal=self.goal.name if in_goal else None,
            depends_on=[parent.id for parent in parents],
        )
        if holder := self.holder(side, key):
            assert (task.id, task.deduplicated) == (holder.id, True)
        else:
            due = self.clock.now + delay
            self.tasks.append(Model(task.id, side, priority, due, tries, tries, key, in_goal, parents))
        if then_claim:
            self.claim(side, 1)

    @precondition(lambda self: self.tasks)
    @rule(side=SIDES, count=st.integers(1, 3))
    def claim(self, side, count):
        now, own = self.clock.now, [task for task in self.tasks if task.side == side]
        for task in own:
            if task.state == "claimed" and task.deadline <= now:
                task.state, task.available_at = "queued" if task.attempts < task.max_attempts else "dead", now
        ready = [task for task in own if task.state == "queued" and not self.waiting(task)]
        ready = sorted(ready, key=lambda task: (-task.priority, task.available_at))[:count]
        claims = self.queues[side].claim("w", count, lease=3)
        assert [claim.task.id for claim in claims] == [task.id for task in ready]
        highest = max((claim.fencing_token for claim, _ in self.claims), default=0)
        assert len({claim.fencing_token for claim in claims if claim.fencing_token > highest}) == len(claims)
        for claim, task in zip(claims, ready, strict=True):
            task.state, task.token, task.deadline = "claimed", claim.fencing_token, now + 3
            task.attempts += 1
            self.claims.append((claim, task))

    @precondition(lambda self: self.claims)
    @rule(back=PICKS, result=st.sampled_from("ab"))
    def ack(self, back, result):
        claim, task, holds = self.held(back)
        is_repeat = task in self.tasks and (task.state, task.token) == ("done", claim.fencing_token)
        with raises_unless(holds or is_repeat, StaleLease):
            claim.ack(result)
        if holds:
            task.state, task.result = "done", result

    @precondition(lambda self: self.claims)
    @rule(back=PICKS, requeue=st.booleans(), delay=DELAYS)
    def nack(self, back, requeue, delay):
        claim, task, holds = self.held(back)
        with raises_unless(holds, StaleLease):
            claim.nack(requeue=requeue, delay=delay)
        if holds:
            task.state = (
                "failed" if not requeue else "queued" if task.attempts < task.max_attempts else "dead"
            )
            task.available_at = self.clock.now + delay

    @precondition(lambda self: self.claims)
    @rule(back=PICKS, delay=DELAYS)
    def release(self, back, delay):
        claim, task, holds = self.held(back)
        with raises_unless(holds, StaleLease):
            claim.release(delay=delay)
        if holds:
            task.state, task.available_at, task.attempts = "queued", self.clock.now + delay, task.attempts - 1

    @precondition(lambda self: self.claims)
    @rule(back=PICKS, seconds=st.sampled_from([1, 6]))
    def extend(self, back, seconds):
        claim, task, holds = self.held(back)
        with raises_unless(holds, StaleLease):
            claim.extend(seconds)
        if holds:
            task.deadline = self.clock.now + seconds

    @precondition(lambda self: self.tasks)
    @rule(back=PICKS)
    def cancel(self, back):
        task = pick(self.tasks, back)
        with raises_unless(task.state in (*LIVE, "cancelled"), Conflict):
            self.orchestra.cancel(task.id)
        if task.state in LIVE:
            task.state = "cancelled"

    @precondition(lambda self: any(task.state in FAILED for task in self.tasks))
    @rule(back=PICKS)
    def retry(self, back):
        task = pick([task for task in self.tasks if task.state != "queued"], back)
        allowed = task.state in FAILED and not self.holder(task.side, task.key)
        with raises_unless(allowed, Conflict):
            self.orchestra.retry(task.id)
        if allowed:
            task.state, task.available_at = "queued", self.clock.now
            task.max_attempts = task.attempts + task.allowance

    @precondition(lambda self: self.tasks)
    @rule(what=st.sampled_from([0, 1, "goal"]), paused=st.booleans())
    def pause(self, what, paused):
        group = self.goal if what == "goal" else control.Group("queue", self.queues[what].name)
        self.orchestra.database.write(control.set_paused, group, paused)
        self.paused[what] = paused

    @precondition(lambda self: any(task.state not in LIVE for task in self.tasks))
    @rule(side=SIDES)
    def purge(self, side):
        may_run = [t for t in self.tasks if t.state in LIVE or (t.side != side and t.state != "done")]
        needed = {one for task in may_run for one in task.ancestors()}
        gone = [t for t in self.tasks if t.side == side and t.state not in LIVE and t not in needed]
        assert self.queues[side].purge() == len(gone)
        self.tasks = [task for task in self.tasks if task not in gone]
        for task in self.tasks:
            task.parents = [parent for parent in task.parents if parent not in gone]

    @precondition(lambda self: self.tasks)
    @rule(seconds=st.sampled_from([3, 2, 1]), then_claim=st.booleans())
    def pass_time(self, seconds, then_claim):
        self.clock.advance(seconds)
        if then_claim:
            self.claim(0, 1)

    @invariant()
    def the_queue_is_as_the_model_says(self):
        for side, queue in enumerate(self.queues):
            own = [task for task in self.tasks if task.side == side]
            assert [
                (t.id, t.state, t.waiting, t.attempts, t.max_attempts, t.result) for t in queue.tasks()
            ] == [(t.id, t.state, self.waiting(t), t.attempts, t.max_attempts, t.result) for t in own]
            assert self.orchestra.database.read(graph.can_go_on, queue.name) == any(map(self.will_run, own))


def test_the_queue_agrees_with_its_model(engine, clock, orchestra):
    names = (f"run{number}" for number in itertools.count())
    run_state_machine_as_test(
        lambda: Machine(orchestra, clock, next(names)),
        settings=settings(
            max_examples=25,
            stateful_step_count=40,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
