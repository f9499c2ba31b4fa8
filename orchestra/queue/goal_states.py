"""Where a goal stands, in one word."""

from collections.abc import Mapping
from typing import Literal

from sqlalchemy import func, or_, select

from orchestra.queue import holds, queries
from orchestra.queue.task import Counts, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_CURRENT, IS_HELD, state_is, tasks
from orchestra.store.sql import NOW, among, constant

GoalState = Literal[
    "paused",
    "running",
    "over-budget",
    "needs-you",
    "failed",
    "waiting",
    "ready",
    "cancelled",
    "landed",
    "done",
]

_IN_GOALS = among(tasks.c.goal, "goal_ids") & IS_CURRENT
_HOLDS = (
    select(*tasks.c["goal", "hold", "held_by"])
    .where(IS_HELD, state_is("queued"), tasks.c.blockers == constant(0), _IN_GOALS)
    .where(or_(tasks.c.hold.is_not(None), tasks.c.due_at > NOW))
    .distinct()
)
# A task's branch is forgotten when it lands.
_COMMITS = (
    select(tasks.c.goal, func.count(tasks.c.commit_id), func.count(tasks.c.branch))
    .where(_IN_GOALS, state_is("done"))
    .group_by(tasks.c.goal)
)
_FOR_A_PERSON = {Waiting.APPROVAL, Waiting.QUESTION, Waiting.BASE_FAILING}


def of(tx: Transaction, counts: Mapping[str, Counts]) -> dict[str, GoalState]:
    """For the goals whose counts are given, by id."""
    paused = queries.paused(tx, "goal")
    waits: dict[str, set[Waiting]] = {goal_id: set() for goal_id in counts}
    for goal_id, hold, held_by in tx.rows(_HOLDS, goal_ids=list(counts)):
        waits[goal_id].add(Waiting(hold) if hold else holds.waiting_for(held_by))
    commits = {goal_id: rest for goal_id, *rest in tx.rows(_COMMITS, goal_ids=list(counts))}

    def state(goal_id: str, count: Counts) -> GoalState:
        made, unlanded = commits.get(goal_id, (0, 0))
        if goal_id in paused:
            return "paused"
        if count.claimed:
            return "running"
        if Waiting.BUDGET in waits[goal_id]:
            return "over-budget"
        if waits[goal_id] & _FOR_A_PERSON:
            return "needs-you"
        if count.failed or count.dead:
            return "failed"
        if count.queued:
            return "waiting"
        if unlanded:
            return "ready"
        if count.cancelled and count.cancelled > queries.dropped_count(tx, goal_id):
            return "cancelled"
        return "landed" if made else "done"

    return {goal_id: state(goal_id, count) for goal_id, count in counts.items()}
