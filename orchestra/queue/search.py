"""Finding tasks by where they are, their state and their words, a page at a time."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, or_, select

from orchestra import limits
from orchestra.queue import counting, queries
from orchestra.queue.task import State, Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_CURRENT, tasks


@dataclass(frozen=True, slots=True)
class Search:
    queue: str | None = None
    goal_id: str | None = None
    state: State | None = None
    # A part of the title, the key or the id.
    text: str = ""


def newest(tx: Transaction, search: Search, before: int | None, limit: int) -> list[Task]:
    older = [] if before is None else [tasks.c.seq < before]
    query = queries.selecting(*_conditions(search), *older).order_by(None).order_by(tasks.c.seq.desc())
    return queries.load(tx, query.limit(limit))


def count(tx: Transaction, search: Search) -> int:
    return int(tx.value(select(func.count()).select_from(tasks).where(*_conditions(search))))


def _conditions(search: Search) -> list[ColumnElement[bool]]:
    conditions = []
    if search.queue is not None:
        conditions.append(tasks.c.queue == limits.storable(search.queue))
    if search.goal_id is not None:
        conditions += [tasks.c.goal == limits.storable(search.goal_id), IS_CURRENT]
    if search.state is not None:
        conditions += counting.in_state(search.state)
    if part := limits.storable(search.text).strip():
        columns = tasks.c["title", "key", "id"]
        conditions.append(or_(*(column.icontains(part, autoescape=True) for column in columns)))
    return conditions
