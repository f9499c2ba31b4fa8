"""Counting tasks by state without reading the done ones, which in time are nearly all.

An index that covered the state would slow every claim and ack. So the tasks are counted in an index that
never changes, and those that are not done are found in the small indexes that each serve another purpose.
"""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import ColumnElement, CompoundSelect, case, func, null, select, union_all

from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import (
    IN_QUEUE,
    IS_BLOCKED,
    IS_HELD,
    IS_INACTIVE,
    IS_READY,
    IS_TIMED,
    state_is,
    tasks,
)
from orchestra.store.sql import constant

# The conditions of partial indexes. Every task that is not done, or was replaced, meets one of them.
_INDEXED = (IS_READY, IS_TIMED, IS_BLOCKED, IS_HELD, IS_INACTIVE)
_START = constant(0)
# No index has the queued tasks in the order of `seq`, so finding the oldest means reading them all.
SHORT_BACKLOG = 2000


def unfinished(columns: tuple[str, ...], *conditions: ColumnElement[bool]) -> CompoundSelect[Any]:
    """Once each: the tasks that are not done, those that were replaced, and a few others."""
    return union_all(
        *(
            select(*tasks.c[columns])
            .where(indexed, *map(_hidden, conditions), *(~earlier for earlier in _INDEXED[:position]))
            .correlate(None)
            for position, indexed in enumerate(_INDEXED)
        )
    )


def _hidden(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Each partial index begins with the queue. Any other condition could lead the planner away from it."""
    return condition if condition is IN_QUEUE else case((condition, constant(1))) == constant(1)


def in_state(
    state: str | None, *conditions: ColumnElement[bool], after: ColumnElement[int] = _START
) -> list[ColumnElement[bool]]:
    """All the conditions of a search in the order of `seq`, such that it passes over the done tasks."""
    if state is None:
        return [*conditions, tasks.c.seq > after]
    if state == "done":
        return [*conditions, tasks.c.seq > after, state_is(state)]
    if state != "queued":
        indexed = IS_TIMED if state == "claimed" else IS_INACTIVE
        found = select(tasks.c.seq).where(indexed, *map(_hidden, (*conditions, state_is(state))))
        return [tasks.c.seq.in_(found.correlate(None)), tasks.c.seq > after]
    some = unfinished(("seq",), *conditions, state_is(state)).limit(constant(SHORT_BACKLOG)).subquery()
    is_short = func.count() < constant(SHORT_BACKLOG)
    start = select(case((is_short, func.min(some.c.seq) - constant(1)), else_=_START)).scalar_subquery()
    return [*conditions, tasks.c.seq > case((after == _START, start), else_=after), state_is(state)]


class Tally:
    """Counts by state, in groups. Without `replaced_too`, it leaves out the tasks that a rerun replaced."""

    def __init__(
        self, groups: tuple[str, ...], *conditions: ColumnElement[bool], replaced_too: bool = False
    ) -> None:
        self._replaced_too = replaced_too
        others = unfinished((*groups, "state", "replaced"), *conditions).subquery()
        totals = select(*tasks.c[groups], null(), constant(0), func.count(), func.max(tasks.c.seq))
        # One statement sees one moment.
        self._query = union_all(
            totals.where(*conditions).group_by(*tasks.c[groups]),
            select(*others.c, func.count(), constant(0)).group_by(*others.c),
        )

    def read(self, tx: Transaction, **parameters: Any) -> dict[tuple[Any, ...], dict[str, int]]:
        """Each group that has tasks, the one with the newest task first."""
        found: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
        for *group, state, replaced, count, _ in sorted(
            tx.rows(self._query, **parameters), key=lambda row: -row[-1]
        ):
            counts = found[tuple(group)]
            counts["done"] += count if state is None else -count
            if state and (self._replaced_too or not replaced):
                counts[state] += count
        return {group: dict(+counts) for group, counts in found.items() if counts.total()}
