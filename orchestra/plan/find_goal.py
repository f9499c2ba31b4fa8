"""Which stored goal a plan is, and bringing that goal up to date with its repository."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select, update

from orchestra.options import Spec
from orchestra.queue import goals, queries
from orchestra.queue.goals import Goal
from orchestra.queue.task import State, Task
from orchestra.store.engine import Transaction
from orchestra.store.schema import queue as tables
from orchestra.store.schema.queue import attempts, tasks
from orchestra.store.sql import number, text

# Whether the repository at hand has a commit.
HasCommit = Callable[[str], bool]

_SET_SPEC = update(tasks).where(tasks.c.seq == number("task_seq")).values(spec=text("new_spec"))
_EVER_IN_GOAL = queries.selecting(tasks.c.goal == text("goal_id"))


def goals_of_plan(tx: Transaction, wanted: Goal, has_commit: HasCommit) -> list[Goal]:
    """Those of every clone and every --fresh, newest first. They share a queue.

    A goal that was stored without its plan fits any plan of its name, until one adopts it.
    """
    named = [goal for goal in goals.named(tx, wanted.name) if goal.plan in (wanted.plan, None)]
    if wanted.repository is None:
        return [goal for goal in named if goal.repository is None and goal.directory == wanted.directory]
    # Rewriting the root commit gives a repository another identity, but it still has the goal's base.
    return [goal for goal in named if goal.repository == wanted.repository] or [
        goal
        for goal in named
        if (_is_here(goal, wanted) or _has_moved(goal, wanted))
        and goal.base_commit
        and has_commit(goal.base_commit)
    ]


def to_resume(found: list[Goal], wanted: Goal) -> Goal | None:
    """Each clone on one machine has its own goal, since each holds its own commits."""
    has_own = any(_is_here(goal, wanted) for goal in found)
    for goal in found:
        if goal.host != wanted.host or _is_here(goal, wanted) or (_has_moved(goal, wanted) and not has_own):
            return goal
    return None


def adopt(tx: Transaction, found: list[Goal], wanted: Goal) -> None:
    """Tie the goals to the plan, and to the folder that their repository has now."""
    for goal in found:
        if goal.plan is None:
            goals.change(tx, goal.id, plan=wanted.plan)
    if (resumed := to_resume(found, wanted)) and _has_moved(resumed, wanted):
        _move(tx, resumed, wanted.directory)


def replace_lost_base(tx: Transaction, goal: Goal, wanted: Goal, has_commit: HasCommit) -> list[str]:
    """If git has deleted a base that had no ref, no work lies on it, so tasks can start from the new one."""
    old, new = goal.base_commit, wanted.base_commit
    if not (old and new and old != new and _is_here(goal, wanted)) or has_commit(old):
        return []
    goals.change(tx, goal.id, base_commit=new)
    unfinished = [task for task in queries.of_goal(tx, goal.id) if task.state != State.DONE]
    set_specs(
        tx,
        ((task, replace(task.spec, base=new)) for task in unfinished if task.spec and task.spec.base == old),
    )
    return [f"Git has deleted {old[:8]}, the base of {goal.id}. Its tasks now start from {new[:8]}."]


def set_specs(tx: Transaction, changes: Iterable[tuple[Task, Spec]]) -> None:
    for task, spec in changes:
        if spec != task.spec:
            tx.run(_SET_SPEC, task_seq=task.seq, new_spec=spec.to_json())


def _is_here(goal: Goal, wanted: Goal) -> bool:
    return (goal.host, goal.directory) == (wanted.host, wanted.directory)


def _has_moved(goal: Goal, wanted: Goal) -> bool:
    is_elsewhere = goal.host == wanted.host and goal.directory != wanted.directory
    return is_elsewhere and not Path(goal.directory, ".git").exists()


def _move(tx: Transaction, moved: Goal, directory: str) -> None:
    """The goals of the repository's other plans have moved with it."""
    stored = tables.goals.c
    same = stored.host == moved.host, stored.directory == moved.directory
    for goal in goals.find(tx, *same, stored.repository == moved.repository):
        goals.change(tx, goal.id, directory=directory)
        set_specs(
            tx,
            (
                (task, replace(task.spec, directory=directory))
                for task in queries.load(tx, _EVER_IN_GOAL, goal_id=goal.id)
                if task.spec and task.spec.directory == moved.directory
            ),
        )
        of_goal = attempts.c.task.in_(select(tasks.c.seq).where(tasks.c.goal == goal.id))
        ran_there = attempts.c.host == moved.host, attempts.c.checkout == moved.directory
        tx.run(update(attempts).where(of_goal, *ran_there).values(checkout=directory))
