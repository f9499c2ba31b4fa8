"""Which task took the place of which.

A redo stores that. Where a plan was run again, the successor is the goal's next task with the same key.
"""

from sqlalchemy import ColumnElement, and_, or_, select, update

from orchestra.queue import queries
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_CURRENT, IS_INACTIVE, tasks
from orchestra.store.sql import among, number

_REPLACED = select(tasks.c.seq, tasks.c.replaced_by).where(among(tasks.c.seq, "seqs"), ~IS_CURRENT)
_LINK = update(tasks).where(tasks.c.seq == number("old")).values(replaced_by=number("new"))


def link(tx: Transaction, old: Task, new: Task) -> None:
    tx.run(_LINK, old=old.seq, new=new.seq)


def replaced_among(tx: Transaction, seqs: list[int]) -> set[int]:
    return {seq for seq, _ in tx.rows(_REPLACED, seqs=seqs)}


def successor(tx: Transaction, task: Task) -> Task | None:
    """The current task in the place of one that was replaced, unless there is none any more."""
    for _, seq in tx.rows(_REPLACED, seqs=[task.seq]):
        later = and_(tasks.c.seq > task.seq, or_(tasks.c.seq == seq, *_same_key(task)))
        for found in queries.load(tx, queries.selecting(later).limit(1)):
            return successor(tx, found) if replaced_among(tx, [found.seq]) else found
    return None


def predecessor(tx: Transaction, task: Task) -> Task | None:
    """The task that this one replaced."""
    is_it = or_(tasks.c.replaced_by == task.seq, *_same_key(task))
    earlier = (tasks.c.queue == task.queue) & (tasks.c.seq < task.seq)
    query = queries.selecting(earlier, IS_INACTIVE, ~IS_CURRENT, is_it)
    return next(iter(queries.load(tx, query.order_by(None).order_by(tasks.c.seq.desc()).limit(1))), None)


def reviewed(tx: Transaction, task: Task) -> Task | None:
    """The newest earlier version that made a commit, with its history."""
    earlier = predecessor(tx, task)
    while earlier and not earlier.commit:
        earlier = predecessor(tx, earlier)
    return earlier and queries.with_history(tx, earlier)


def _same_key(task: Task) -> list[ColumnElement[bool]]:
    return [and_(tasks.c.goal == task.goal_id, tasks.c.key == task.key)] if task.goal_id and task.key else []
