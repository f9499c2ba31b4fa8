"""Dependencies. A task counts its unfinished ones; what a failure dooms is worked out when asked."""

from collections import Counter
from typing import Any

from sqlalchemy import CTE, ColumnElement, Select, exists, or_, select, update

from orchestra import events
from orchestra.store.engine import Transaction
from orchestra.store.schema import (
    HAS_FAILED,
    IS_BLOCKED,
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
    """What rings when a queue's tasks change."""
    return f"queue:{queue}"


def is_paused(queue: ColumnElement[str]) -> ColumnElement[bool]:
    return exists().where(pauses.c.kind == constant("queue"), pauses.c.name == queue)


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
    .returning(tasks.c.seq, tasks.c.queue, tasks.c.blockers)
)
_LOG_UNBLOCKED = events.record("unblocked")(select(tasks).where(among(tasks.c.seq, "seqs")).subquery())


def unblock_dependents(tx: Transaction, parents: list[int]) -> None:
    """Count down the dependents of tasks that have just been done."""
    finished = Counter(tx.values(_CHILDREN, parents=parents))
    unblocked = []
    for count in set(finished.values()):
        children = [child for child, its_count in finished.items() if its_count == count]
        for seq, queue, blockers in tx.rows(_COUNT_DOWN, children=children, finished=count):
            if not blockers:
                unblocked.append(seq)
                tx.notify(topic(queue))
    if unblocked:
        tx.run(_LOG_UNBLOCKED, seqs=unblocked)


_DOOMED = select(descendants(select(tasks.c.seq).where(STALLS_OTHERS, HAS_FAILED)))


def doomed(tx: Transaction) -> set[int]:
    """The seqs of tasks that cannot start until a failed ancestor is retried."""
    return set(tx.values(_DOOMED))


_IN_QUEUE = tasks.c.queue == text("queue_name")
_COMES_BY_ITSELF = or_(state_is("claimed"), (tasks.c.blockers == constant(0)) & IS_UNHELD)
_IS_PAUSED = select(is_paused(text("queue_name")))
_IS_MOVING = select(
    exists().where(_IN_QUEUE, IS_READY) | exists().where(_IN_QUEUE, IS_TIMED, _COMES_BY_ITSELF)
)
_BEHIND_STALLED = descendants(
    select(tasks.c.seq).where(STALLS_OTHERS, ~state_is("done", "claimed")), "stalled"
)
_BEHIND_PAUSED = descendants(
    select(tasks.c.seq)
    .join(pauses, (pauses.c.kind == constant("queue")) & (pauses.c.name == tasks.c.queue))
    .where(state_is("queued")),
    "paused_queues",
)
_WAITS_ELSEWHERE = select(
    exists().where(
        _IN_QUEUE,
        IS_BLOCKED,
        IS_UNHELD,
        tasks.c.seq.not_in(select(_BEHIND_STALLED)),
        tasks.c.seq.not_in(select(_BEHIND_PAUSED)),
    )
)
_IS_RUNNING = select(exists().where(_IN_QUEUE, IS_TIMED, state_is("claimed")))


def can_go_on(tx: Transaction, queue: str) -> bool:
    """Whether anything in the queue is running, is ready, or can still become ready without a person."""
    if tx.value(_IS_PAUSED, queue_name=queue):
        return bool(tx.value(_IS_RUNNING, queue_name=queue))
    return bool(tx.value(_IS_MOVING, queue_name=queue) or tx.value(_WAITS_ELSEWHERE, queue_name=queue))
