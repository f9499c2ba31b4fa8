"""The tasks that one task's work concerns."""

from sqlalchemy import select

from orchestra.queue import graph, payers, queries
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IN_QUEUE, tasks
from orchestra.store.sql import number, text

_ANCESTORS = select(tasks.c.id).where(tasks.c.seq.in_(select(graph.ancestors(select(number("seq"))))))
# A task pays for every task under it, however deep.
_SUBTASKS = select(tasks.c.id).where(
    IN_QUEUE, tasks.c.seq > number("seq"), tasks.c.payers.like(text("pattern"))
)


def of(tx: Transaction, task_id: str) -> set[str]:
    """The ids of itself, all that it depends on, the tasks above it, and those under it in its queue."""
    task = queries.get(tx, task_id)
    above = (
        scope.removeprefix("task:") for scope in payers.inherited(tx, task_id) if scope.startswith("task:")
    )
    under = tx.values(_SUBTASKS, queue_name=task.queue, seq=task.seq, pattern=f"%task:{task_id}%")
    return {task_id, *tx.values(_ANCESTORS, seq=task.seq), *above, *under}
