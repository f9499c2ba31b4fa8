"""Putting a plan's tasks into its goal: old keys are reused, new ones added, reruns replaced."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import select, update

from orchestra import events
from orchestra.errors import Conflict, Forbidden, InvalidInput, did_you_mean
from orchestra.org.authority import ROOT
from orchestra.queue import budgets, control, goals, graph, queries
from orchestra.queue.budgets import Limit
from orchestra.queue.enqueue import enqueue
from orchestra.queue.goals import Goal
from orchestra.queue.task import Creator, NewTask, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import tasks
from orchestra.store.sql import among, constant


@dataclass(frozen=True)
class Draft:
    """A checked plan. Its goal has no id or number until it is stored."""

    goal: Goal
    tasks: Sequence[NewTask]
    warnings: Sequence[str] = ()
    rerun: Collection[str] = ()
    fresh: bool = False
    # The plan's own, and what its submitter gave in place of that.
    budget: Limit = field(default_factory=Limit)
    given_budget: Limit = field(default_factory=Limit)
    # By a task's key, its dependencies that a Markdown plan has ticked off.
    ticked_after: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Changes:
    """What submitting a draft would do. `goal` is None if it would begin a new one."""

    goal: Goal | None
    kept: dict[str, Task]
    replaced: list[int]
    added: list[NewTask]


@dataclass(frozen=True)
class Submission:
    goal: Goal
    tasks: list[Task]
    added: int
    warnings: Sequence[str]


_SOON = (None, Waiting.DELAY, Waiting.COOLDOWN)
_ALLOWANCES = select(tasks.c.seq, tasks.c.allowance).where(queries.IN_GOAL)
_DESCENDANTS = select(graph.descendants(select(tasks.c.seq).where(among(tasks.c.seq, "seqs"))))
_REPLACE = update(tasks).where(among(tasks.c.seq, "seqs")).values(replaced=constant(1))


def compare(tx: Transaction, draft: Draft) -> Changes:
    planned = {new.key or "": new for new in draft.tasks}
    for key in draft.rerun:
        if key not in planned:
            raise InvalidInput(f"The plan has no task {key!r} to rerun.{did_you_mean(key, planned)}")
    goal = None if draft.fresh else _earlier_goal(tx, draft.goal)
    if goal is None:
        return Changes(None, {}, [], list(draft.tasks))
    earlier = {task.key: task for task in queries.of_goal(tx, goal.id) if task.key}
    roots = [earlier[key].seq for key in draft.rerun if key in earlier]
    outdated = with_descendants(tx, roots)
    kept = {key: task for key, task in earlier.items() if task.seq not in outdated}
    keys_by_id = {task.id: key for key, task in earlier.items()}
    allowances: dict[int, int] = dict(tx.rows(_ALLOWANCES, goal_id=goal.id))
    for key in draft.ticked_after.keys() & planned.keys():
        ticked = _still_needed(draft.ticked_after[key], kept, kept.get(key))
        planned[key] = replace(planned[key], depends_on=[*planned[key].depends_on, *ticked])
    changed = [
        key
        for key, task in kept.items()
        if key in planned and _differs(planned[key], task, allowances[task.seq], keys_by_id)
    ]
    if changed:
        flags = " ".join(f"--rerun {shlex.quote(key)}" for key in changed[:10])
        raise Conflict(
            f"The task {', '.join(map(repr, changed[:10]))} has changed since it was submitted. "
            f"Add {flags} to replace it and what depends on it, or --fresh to begin a new goal."
        )
    replaced = [task.seq for task in earlier.values() if task.seq in outdated]
    return Changes(goal, kept, replaced, [new for key, new in planned.items() if key not in kept])


def submit(tx: Transaction, draft: Draft, creator: Creator) -> Submission:
    tx.lock(f"goal:{draft.goal.name}")
    changes = compare(tx, draft)
    goal = changes.goal or _begin_goal(tx, draft.goal, creator)
    if draft.goal.workers:
        goal = replace(goal, workers=draft.goal.workers)
        goals.set_workers(tx, goal.id, goal.workers)
    if creator.subject in (None, ROOT, goal.creator):
        budgets.set_from_plan(tx, f"goal:{goal.id}", draft.budget)
        if draft.given_budget:
            budgets.amend(tx, f"goal:{goal.id}", draft.given_budget)
    elif draft.given_budget:
        raise Forbidden(f"Only a person or its submitter can change the budget of the goal {goal.id}.")
    retire(tx, changes.replaced, "Replaced by a rerun.")
    batch = [
        replace(new, goal=goal.id, depends_on=[changes.kept.get(str(key), key) for key in new.depends_on])
        for new in changes.added
    ]
    by_key = changes.kept | {task.key or "": task for task in enqueue(tx, goal.queue, batch, creator)}
    warnings = list(draft.warnings)
    planned = [by_key.pop(new.key or "") for new in draft.tasks]
    if dropped := [key for key, task in by_key.items() if task.state.is_live and not task.parent_id]:
        warnings.append(
            f"No longer in the plan, but still in the queue: {', '.join(dropped[:10])}. Cancel them."
        )
    if draft.fresh:
        warnings += _unfinished_before(tx, goal)
    return Submission(goal, planned, len(batch), warnings)


def retire(tx: Transaction, seqs: list[int], reason: str) -> None:
    """Make way for new tasks under the same keys."""
    control.cancel_live(tx, seqs, reason)
    tx.run(_REPLACE, seqs=seqs)


def with_descendants(tx: Transaction, seqs: list[int]) -> set[int]:
    return {*seqs, *tx.values(_DESCENDANTS, seqs=seqs)}


def _unfinished_before(tx: Transaction, goal: Goal) -> list[str]:
    """Goals of one name share a queue, so a new goal's workers would also run what an old one left."""
    unfinished = {name for name, counts in queries.goal_counts(tx).items() if counts.queued}
    return [
        f"The earlier goal {old.id} has unfinished tasks, which the same workers will run. "
        f"To hold them: orchestra pause {shlex.quote(old.id)}"
        for old in goals.of_group(tx, "queue", goal.queue)
        if old.id != goal.id
        and old.id in unfinished
        and any(task.state.is_live and task.waiting in _SOON for task in queries.of_goal(tx, old.id))
    ][:3]


def _earlier_goal(tx: Transaction, wanted: Goal) -> Goal | None:
    """Clones share a queue. Each clone on one machine has its own goal, since each holds its own commits."""
    for goal in goals.named(tx, wanted.name):
        is_other_clone = goal.host == wanted.host and goal.directory != wanted.directory
        if goal.queue == wanted.queue and not (is_other_clone and Path(goal.directory).exists()):
            return goal
    return None


def _begin_goal(tx: Transaction, wanted: Goal, creator: Creator) -> Goal:
    number = goals.next_number(tx, wanted.name)
    goal = replace(
        wanted,
        id=f"{wanted.name}.{number}",
        number=number,
        creator=creator.subject,
        created_at=tx.now() / 1000,
    )
    goals.add(tx, goal)
    events.log(tx, "submitted", queue=goal.queue, goal=goal.id)
    return goal


def _still_needed(ticked: Sequence[str], kept: Mapping[str, Task], dependent: Task | None) -> list[str]:
    """A ticked task that the goal has still passes on its commit. Nothing waits for one that failed."""
    return [
        key
        for key in ticked
        if key in kept
        and not kept[key].state.has_failed
        and (dependent is None or kept[key].id in dependent.depends_on)
    ]


def _differs(new: NewTask, task: Task, allowance: int, keys_by_id: dict[str, str]) -> bool:
    if (new.title, new.priority, new.max_attempts) != (task.title, task.priority, allowance):
        return True
    # A dependency that was purged has no key to compare.
    after = {keys_by_id.get(parent) for parent in task.depends_on}
    if None not in after and after != set(new.depends_on):
        return True
    specs = [
        spec and replace(spec, directory=None, base=None, feedback=None, redo_from=None)
        for spec in (new.spec, task.spec)
    ]
    return specs[0] != specs[1]
