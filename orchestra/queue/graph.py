"""Dependencies. A task counts its unfinished ones in `blockers`.

A failed task's dependents are not updated. They are found on read, so retrying the task unblocks them.
"""

from collections import Counter
from typing import Any

from sqlalchemy import CTE, ColumnElement, Select, case, exists, func, or_, select, true, update

from orchestra import events
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import (
    HAS_FAILED,
    IN_QUEUE,
    IS_BLOCKED,
    IS_LIVE,
    IS_READY,
    IS_TIMED,
    IS_UNHELD,
    STALLS_OTHERS,
    dependencies,
    pauses,
    state_is,
    tasks,
)
from orchestra.store.sql import NOW, among, constant, number, text


def topic(queue: str) -> str:
    """The topic notified when a queue's tasks change."""
    return f"queue:{queue}"


def is_paused(queue: ColumnElement[str]) -> ColumnElement[bool]:
    return exists().where(pauses.c.kind == constant("queue"), pauses.c.name == queue)


READY_ORDER = (tasks.c.priority.desc(), tasks.c.available_at, tasks.c.seq)


def any_ready(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return _any(select(tasks.c.seq).where(IS_READY, *conditions).order_by(*READY_ORDER))


def any_timed(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return _any(select(tasks.c.due_at).where(IS_TIMED, *conditions).order_by(tasks.c.due_at))


def _any(ordered: Select[Any]) -> ColumnElement[bool]:
    """EXISTS, held to the index of that order. PostgreSQL plans once, and may find all indexes alike then."""
    return ordered.limit(constant(1)).correlate(None).scalar_subquery().is_not(None)


def descendants(roots: Select[Any], name: str = "descendants") -> CTE:
    """Everything that depends on the tasks whose seqs `roots` selects, at any depth."""
    found = select(dependencies.c.child.label("seq")).where(dependencies.c.parent.in_(roots))
    tree = found.cte(name, recursive=True)
    return tree.union(select(dependencies.c.child).join(tree, dependencies.c.parent == tree.c.seq))


def ancestors(leaves: Select[Any], through: ColumnElement[bool] | None = None) -> CTE:
    """Everything that those tasks depend on. The walk goes on only above tasks that meet `through`."""
    found = select(dependencies.c.parent.label("seq")).where(dependencies.c.child.in_(leaves))
    tree = found.cte("ancestors", recursive=True)
    step = select(dependencies.c.parent).join(tree, dependencies.c.child == tree.c.seq)
    if through is not None:
        step = step.join(tasks, tasks.c.seq == tree.c.seq).where(through)
    return tree.union(step)


_CHILDREN = select(dependencies.c.child).where(among(dependencies.c.parent, "parents"))
_COUNT_DOWN = (
    update(tasks)
    .where(among(tasks.c.seq, "children"))
    .values(blockers=tasks.c.blockers - number("finished"), updated_at=NOW)
    .returning(tasks.c.seq, tasks.c.queue, tasks.c.state, tasks.c.blockers)
)
_LOG_UNBLOCKED = events.record("unblocked")(select(tasks).where(among(tasks.c.seq, "seqs")).subquery())


def unblock_dependents(tx: Transaction, parents: list[int]) -> None:
    """Count down the dependents of tasks that have just been done."""
    finished = Counter(tx.values(_CHILDREN, parents=parents))
    unblocked = []
    for count in set(finished.values()):
        children = [child for child, its_count in finished.items() if its_count == count]
        for seq, queue, state, blockers in tx.rows(_COUNT_DOWN, children=children, finished=count):
            if not blockers and state == "queued":
                unblocked.append(seq)
                tx.notify(topic(queue))
    if unblocked:
        tx.run(_LOG_UNBLOCKED, seqs=unblocked)


_BELOW = select(descendants(select(tasks.c.seq).where(among(tasks.c.seq, "seqs"))))
_PARENT = tasks.alias("parent")
_RECOUNT = (
    update(tasks)
    .where(among(tasks.c.seq, "seqs"), ~state_is("claimed"))
    .values(
        blockers=select(func.count())
        .where(dependencies.c.child == tasks.c.seq, dependencies.c.parent == _PARENT.c.seq)
        .where(_PARENT.c.state != constant("done"))
        .correlate(tasks)
        .scalar_subquery()
    )
)


def below(tx: Transaction, seqs: list[int]) -> set[int]:
    """The seqs of the descendants of some tasks."""
    return set(tx.values(_BELOW, seqs=seqs))


def recount(tx: Transaction, seqs: list[int]) -> None:
    """For tasks of which a dependency is no longer done. One that is running has its code, and goes on."""
    tx.run(_RECOUNT, seqs=seqs)


_BLOCKED_BY_FAILURE = select(descendants(select(tasks.c.seq).where(STALLS_OTHERS, HAS_FAILED)))


def blocked_by_failure(tx: Transaction) -> set[int]:
    """The seqs of tasks that cannot start until a failed ancestor is retried."""
    return set(tx.values(_BLOCKED_BY_FAILURE))


_NEEDS_NO_PERSON = or_(state_is("claimed"), (tasks.c.blockers == constant(0)) & IS_UNHELD)
_IS_MOVING = any_ready(IN_QUEUE) | any_timed(IN_QUEUE, _NEEDS_NO_PERSON)
_BEHIND_STALLED = descendants(
    select(tasks.c.seq).where(STALLS_OTHERS, ~state_is("done", "claimed")), "stalled"
)
_BEHIND_PAUSED = descendants(
    select(tasks.c.seq)
    .join(pauses, (pauses.c.kind == constant("queue")) & (pauses.c.name == tasks.c.queue))
    .where(state_is("queued")),
    "paused_queues",
)
_WAITS_ELSEWHERE = exists().where(
    IN_QUEUE,
    IS_BLOCKED,
    IS_UNHELD,
    tasks.c.seq.not_in(select(_BEHIND_STALLED)),
    tasks.c.seq.not_in(select(_BEHIND_PAUSED)),
)
# One statement sees one moment. Between two, an ack elsewhere could move a task from the second to the first.
_CAN_GO_ON = select(
    case(
        (is_paused(text("queue_name")), any_timed(IN_QUEUE, state_is("claimed"))),
        (_IS_MOVING, true()),
        else_=_WAITS_ELSEWHERE,
    )
)


def can_go_on(tx: Transaction, queue: str) -> bool:
    """Whether anything in the queue is running, is ready, or can still become ready without a person."""
    return bool(tx.value(_CAN_GO_ON, queue_name=queue))


_SOME_LIVE = select(tasks.c.seq).where(IN_QUEUE, IS_LIVE).limit(number("most"))


def count_live(tx: Transaction, queue: str, most: int) -> int:
    """The queue's tasks that are waiting or running, counted up to a limit."""
    return len(tx.values(_SOME_LIVE, queue_name=queue, most=most))
