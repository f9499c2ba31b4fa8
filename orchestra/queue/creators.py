"""The tasks that belong to a caller: those that it created and, if it is a task, its relatives."""

from typing import NamedTuple

from sqlalchemy import select

from orchestra.queue import budget_scopes, counting, graph, queries
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IN_QUEUE, IS_CURRENT, state_is, tasks
from orchestra.store.sql import constant, number, text

_HAS_CREATED = tasks.c.creator == text("subject")
_IS_ITS_OWN = _HAS_CREATED & IS_CURRENT
_CREATED_BY = queries.selecting(_IS_ITS_OWN)
_NEWEST = select(tasks.c.seq).where(_IS_ITS_OWN).order_by(tasks.c.seq.desc()).limit(constant(100))
_UNFINISHED = counting.unfinished(("seq",), _IS_ITS_OWN, ~state_is("done"))
_TALLIES = counting.Tally(("goal", "queue"), _HAS_CREATED)
_ANCESTORS = select(tasks.c.id).where(tasks.c.seq.in_(select(graph.ancestors(select(number("seq"))))))
# A task pays for every task under it, however deep.
_SUBTASKS = select(tasks.c.id).where(
    IN_QUEUE, tasks.c.seq > number("seq"), tasks.c.payers.like(text("pattern"))
)


class Tally(NamedTuple):
    goal_id: str | None
    queue: str
    state: str
    size: int


def is_own(tx: Transaction, task: Task, subject: str) -> bool:
    """Whether the subject created the task, or a task that it is a subtask of."""
    if task.creator == subject:
        return True
    return any(is_own(tx, parent, subject) for parent in queries.by_ids(tx, [task.parent_id or ""]))


def tasks_of(tx: Transaction, subject: str) -> list[Task]:
    return queries.load(tx, _CREATED_BY, subject=subject)


def current_tasks_of(tx: Transaction, subject: str) -> list[Task]:
    """Those that are not done, and the newest. After weeks, all of them would fill the memory."""
    return queries.by_seqs(
        tx, [seq for one in (_UNFINISHED, _NEWEST) for seq in tx.values(one, subject=subject)]
    )


def tallies_of(tx: Transaction, subject: str) -> list[Tally]:
    """How many of its tasks each goal and queue has in each state, newest first."""
    found = _TALLIES.read(tx, subject=subject)
    return [Tally(goal, queue, *one) for (goal, queue), counts in found.items() for one in counts.items()]


def of(tx: Transaction, task_id: str) -> set[str]:
    """The ids of a task, all that it depends on, the tasks above it, and those under it in its queue."""
    task = queries.get(tx, task_id)
    above = (
        scope.removeprefix("task:")
        for scope in budget_scopes.inherited(tx, task_id)
        if scope.startswith("task:")
    )
    under = tx.values(_SUBTASKS, queue_name=task.queue, seq=task.seq, pattern=f"%task:{task_id}%")
    return {task_id, *tx.values(_ANCESTORS, seq=task.seq), *above, *under}
