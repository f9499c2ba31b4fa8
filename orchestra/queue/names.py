"""Finding the task, goal or queue that a person means."""

import re
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import exists, select

from orchestra import limits
from orchestra.errors import Conflict, InvalidInput, NotFound, did_you_mean
from orchestra.queue import budget_scopes, budgets, goals, queries
from orchestra.queue.control import Group
from orchestra.queue.goals import Goal
from orchestra.queue.task import Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_CURRENT, tasks


def find_task(tx: Transaction, name: str, cwd: str | None = None) -> Task:
    """By id, key, `goal/key`, or a unique prefix of an id. A key means the goal of `cwd` if there is one."""
    if not isinstance(name, str):
        raise InvalidInput(f"A task is named by its id or key, not by {type(name).__name__}.")
    found = queries.by_ids(tx, [name])
    if not found and _could_be_stored(name):
        found = _by_key(tx, name, cwd) or _by_goal_and_key(tx, name, cwd) or _by_prefix(tx, name.lower())
    if len(found) > 1:
        choices = ", ".join(_unambiguous_name(task, found) for task in found[:5])
        raise InvalidInput(f"{name!r} is ambiguous: it could be {choices}. Give one of those.")
    if not found:
        recent = select(tasks.c.key).where(tasks.c.key.is_not(None)).order_by(tasks.c.seq.desc()).limit(1000)
        hint = did_you_mean(name, tx.values(recent)) or " `orchestra list` shows the tasks."
        raise NotFound(f"There is no task {name!r}.{hint}")
    return found[0]


def find_retriable(tx: Transaction, name: str, cwd: str | None = None) -> list[Task]:
    """The task of this name, or else those tasks of that goal which a retry would move.

    Rejected approvals and dropped tasks are left out.
    """
    try:
        return [find_task(tx, name, cwd)]
    except NotFound:
        if (goal_id := find_goal(tx, name, cwd)) is None:
            raise
    found = [
        task
        for task in queries.of_goal(tx, goal_id)
        if task.waiting == Waiting.BASE_FAILING
        or (task.state.has_failed and task.waiting != Waiting.DROPPED and not task.is_rejected)
    ]
    if not found:
        raise Conflict(f"No task of the goal {goal_id} has failed, so there is nothing to retry.")
    return found


def find_goal(tx: Transaction, name: str, cwd: str | None = None) -> str | None:
    """The id of the goal with this id, name or label. A name means its plan's newest, in `cwd` first."""
    if not _could_be_stored(name):
        return None
    if goals.get(tx, name):
        return name
    if found := _nearest(goals.named(tx, name), cwd):
        return _only_goal(tx, name, found).id
    return name if _has_tasks(tx, name) else None


def require_goal(tx: Transaction, name: str, cwd: str | None = None) -> str:
    if goal_id := find_goal(tx, name, cwd):
        return goal_id
    hint = (
        did_you_mean(name, {goal.name for goal in goals.find(tx)}) or " `orchestra status` lists the goals."
    )
    raise NotFound(f"There is no goal {name!r}.{hint}")


def find_group(tx: Transaction, name: str, cwd: str | None = None) -> Group:
    """The queue of this name if it has tasks or is paused, else the goal, else a queue that is yet to be."""
    limits.check_name("The name of a queue or goal", name)
    is_queue = name in queries.paused(tx, "queue") or tx.value(select(exists().where(tasks.c.queue == name)))
    goal_id = None if is_queue else find_goal(tx, name, cwd)
    return Group("goal", goal_id) if goal_id else Group("queue", name)


def find_scope(tx: Transaction, scope: str, cwd: str | None = None) -> str:
    """A budget's scope, with the id in place of a task's or a goal's name."""
    kind, _, name = limits.check_name("A budget's scope", scope).partition(":")
    if scope == budgets.DAY or (kind == "queue" and name):
        return scope
    if kind == "task":
        return f"task:{find_task(tx, name, cwd).id}"
    if kind == "goal":
        return f"goal:{require_goal(tx, name, cwd)}"
    if kind != "token":
        raise InvalidInput(
            f"A budget is for task:NAME, goal:NAME, token:ID, queue:NAME or day, not {scope!r}."
        )
    if not budget_scopes.of_token(tx, name):
        raise NotFound(f"There is no token {name!r}. Give the tokenId that mint_token returned.")
    return scope


def _could_be_stored(name: str) -> bool:
    return limits.storable(name) == name


def _unambiguous_name(task: Task, matches: Sequence[Task]) -> str:
    has_own_goal = task.goal_id and [one.goal_id for one in matches].count(task.goal_id) == 1
    return f"{task.goal_id}/{task.key}" if task.key and has_own_goal else task.id8


def _nearest(candidates: Sequence[Goal], cwd: str | None) -> Sequence[Goal]:
    here = [goal for goal in candidates if cwd and Path(cwd).is_relative_to(goal.directory)]
    innermost = max((goal.directory for goal in here), key=len, default=None)
    return [goal for goal in here if goal.directory == innermost] or candidates


def _has_tasks(tx: Transaction, goal_id: str) -> bool:
    return bool(tx.value(select(exists().where(tasks.c.goal == goal_id))))


def _only_goal(tx: Transaction, name: str, found: Sequence[Goal]) -> Goal:
    """The newest of one plan. Goals that were purged make no name ambiguous."""
    newest: list[Goal] = []
    for goal in found:
        place = goal.directory, goal.plan
        if not any(goal.queue == one.queue or place == (one.directory, one.plan) for one in newest):
            newest.append(goal)
    if len(newest) > 1:
        newest = [goal for goal in newest if _has_tasks(tx, goal.id)] or newest[:1]
    if len(newest) > 1:
        choices = ", ".join(f"{goal.id} ({Path(goal.directory, goal.plan or '')})" for goal in newest[:10])
        raise InvalidInput(f"{name!r} is ambiguous: it could be {choices}. Give one of those ids.")
    return newest[0]


def _by_key(tx: Transaction, key: str, cwd: str | None) -> list[Task]:
    found = queries.load(tx, queries.selecting(tasks.c.key == key, IS_CURRENT))
    if len(found) < 2:
        return found
    holders = {task.goal_id for task in found}
    newest: dict[str, str] = {}
    for goal in _nearest([goal for goal in goals.find(tx) if goal.id in holders], cwd):
        newest.setdefault(goal.queue, goal.id)
    return [task for task in found if task.goal_id in newest.values()] or found


def _by_goal_and_key(tx: Transaction, name: str, cwd: str | None) -> list[Task]:
    for slash in re.finditer("/", name):
        if goal_id := find_goal(tx, name[: slash.start()], cwd):
            query = queries.selecting(queries.IN_GOAL, tasks.c.key == name[slash.end() :])
            return queries.load(tx, query, goal_id=goal_id)
    return []


def _by_prefix(tx: Transaction, prefix: str) -> list[Task]:
    return queries.by_prefix(tx, prefix) if re.fullmatch(r"[0-9a-f][0-9a-f-]{0,35}", prefix) else []
