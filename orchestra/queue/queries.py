"""Reading tasks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Select, exists, func, or_, select

from orchestra.errors import InvalidInput, NotFound, did_you_mean
from orchestra.options import Spec
from orchestra.queue import counting, graph, holds
from orchestra.queue.rows import COLUMNS, to_attempt, to_spec, to_task
from orchestra.queue.task import Counts, State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import (
    HAS_FAILED,
    IN_QUEUE,
    IS_CURRENT,
    IS_HELD,
    IS_INACTIVE,
    IS_READY,
    IS_TIMED,
    attempts,
    dependencies,
    pauses,
    state_is,
    tasks,
)
from orchestra.store.sql import NOW, among, constant, number, text


def selecting(*conditions: ColumnElement[bool]) -> Select[Any]:
    """The query that `load` takes."""
    is_paused = or_(tasks.c.paused == constant(1), graph.is_paused(tasks.c.queue))
    columns = (tasks.c[name] for name in COLUMNS)
    query = select(tasks.c.blockers, tasks.c.hold, tasks.c.held_by, is_paused, tasks.c.due_at > NOW, *columns)
    return query.where(*conditions).order_by(tasks.c.seq)


def load(tx: Transaction, query: Select[Any], /, **parameters: Any) -> list[Task]:
    rows = tx.rows(query, **parameters)
    stuck = graph.blocked_by_failure(tx) if any(row[0] for row in rows) else set()
    found = []
    for row in rows:
        blockers, hold, held_by, is_paused, is_delayed, seq, _, _, state = row[:9]
        if state != State.QUEUED:
            waiting = Waiting.DROPPED if hold == Waiting.DROPPED else None
        elif blockers:
            waiting = Waiting.DEPENDENCY_FAILED if seq in stuck else Waiting.DEPENDENCIES
        elif hold:
            waiting = Waiting(hold)
        elif held_by and is_delayed and not is_paused:
            waiting = holds.waiting_for(held_by)
        else:
            waiting = Waiting.PAUSED if is_paused else Waiting.DELAY if is_delayed else None
        found.append(to_task(row[5:], waiting))
    return found


_BY_IDS = selecting(among(tasks.c.id, "ids"))


def by_ids(tx: Transaction, ids: Sequence[str]) -> list[Task]:
    """Those that exist, oldest first."""
    return load(tx, _BY_IDS, ids=[task_id for task_id in ids if task_id.isprintable()])


def get(tx: Transaction, task_id: str) -> Task:
    for task in by_ids(tx, [task_id]):
        return task
    raise NotFound(f"There is no task {task_id!r}. It may have been purged.")


_BY_ID_RANGE = selecting(tasks.c.id.between(text("lowest"), text("highest"))).limit(5)
_LOWEST_ID, _HIGHEST_ID = "00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"


def by_prefix(tx: Transaction, prefix: str) -> list[Task]:
    """The first few whose id begins with the prefix."""
    lowest, highest = (prefix + bound[len(prefix) :] for bound in (_LOWEST_ID, _HIGHEST_ID))
    return load(tx, _BY_ID_RANGE, lowest=lowest, highest=highest)


def by_id8(tx: Transaction, id8: str) -> Task | None:
    return next(iter(by_prefix(tx, id8)), None)


_HISTORY = select(attempts).where(attempts.c.task == number("seq")).order_by(attempts.c.number)


def with_history(tx: Transaction, task: Task) -> Task:
    return replace(task, history=tuple(map(to_attempt, tx.rows(_HISTORY, seq=task.seq))))


_HISTORIES = select(attempts).where(among(attempts.c.task, "seqs")).order_by(attempts.c.number)


def with_histories(tx: Transaction, some: Sequence[Task]) -> list[Task]:
    found = defaultdict(list)
    for row in tx.rows(_HISTORIES, seqs=[task.seq for task in some]):
        found[row[0]].append(to_attempt(row))
    return [replace(task, history=tuple(found[task.seq])) for task in some]


@cache
def _page_query(of_one_queue: bool, state: State | None, is_limited: bool) -> Select[Any]:
    where = [IN_QUEUE] if of_one_queue else []
    query = selecting(*counting.in_state(state, *where, after=number("after")))
    return query.limit(number("most")) if is_limited else query


def page(
    tx: Transaction, queue: str | None, state: str | None = None, after: int = 0, limit: int | None = None
) -> list[Task]:
    if state is not None and state not in list(State):
        hint = did_you_mean(str(state), State)
        raise InvalidInput(f"{state!r} is not a state; they are {', '.join(State)}.{hint}")
    query = _page_query(queue is not None, None if state is None else State(state), limit is not None)
    return load(tx, query, queue_name=queue, after=after, most=int(limit or 0))


_QUEUED_SPECS = select(tasks.c.spec).where(*counting.in_state("queued", IN_QUEUE)).order_by(tasks.c.seq)


def queued_specs(tx: Transaction, queue: str, limit: int) -> list[Spec]:
    """Of the oldest queued tasks, without reading their payloads."""
    stored = tx.values(_QUEUED_SPECS.limit(limit), queue_name=queue)
    return [to_spec(one) if one else Spec() for one in set(stored)]


IN_GOAL = (tasks.c.goal == text("goal_id")) & IS_CURRENT
_OF_GOAL = selecting(IN_GOAL)


def of_goal(tx: Transaction, goal_id: str) -> list[Task]:
    return load(tx, _OF_GOAL, goal_id=goal_id)


_ONE_AT_WORK = select(tasks.c.seq).where(IN_GOAL, IS_READY | state_is("claimed")).limit(constant(1))


def is_at_work(tx: Transaction, goal_id: str) -> bool:
    """Whether one of a goal's tasks is running or ready."""
    return tx.value(_ONE_AT_WORK, goal_id=goal_id) is not None


_RUNNING = selecting(IS_TIMED, state_is("claimed")).order_by(None)


def running(tx: Transaction) -> list[Task]:
    return sorted(load(tx, _RUNNING), key=lambda task: task.seq)


_GOAL_COUNTS = counting.Tally(("goal",), tasks.c.goal.is_not(None))
_NEWEST_FAILED = (
    selecting(state_is("failed", "dead"), IS_CURRENT)
    .order_by(None)
    .order_by(tasks.c.updated_at.desc())
    .limit(number("count"))
)


def newest_failed(tx: Transaction, count: int) -> list[Task]:
    return load(tx, _NEWEST_FAILED, count=count)


_HELD = selecting(IS_HELD, state_is("queued"), tasks.c.blockers == constant(0)).order_by(None)
_HELD_FOR = {
    Waiting.APPROVAL: _HELD.where(tasks.c.hold == constant("approval")).limit(number("count")),
    Waiting.BASE_FAILING: _HELD.where(tasks.c.hold == constant("base-failing")).limit(number("count")),
    Waiting.BUDGET: _HELD.where(tasks.c.held_by != constant("cooldown")).limit(number("count")),
}
_HELD_BY = select(tasks.c.held_by).where(tasks.c.seq == number("seq"))
_BY_SEQS = selecting(among(tasks.c.seq, "seqs"))


def held_for(tx: Transaction, waiting: Waiting, count: int) -> list[Task]:
    """Some of the tasks that wait for nothing but an approval, a budget, or a fix to the base."""
    return sorted(load(tx, _HELD_FOR[waiting], count=count), key=lambda task: task.seq)


_COUNT = select(func.count()).select_from(tasks)
_APPROVALS = _COUNT.where(
    IS_HELD, state_is("queued"), tasks.c.blockers == constant(0), tasks.c.hold == constant("approval")
)
_FAILURES = _COUNT.where(IS_INACTIVE, state_is("failed", "dead"), IS_CURRENT)


def approvals_and_failures(tx: Transaction) -> tuple[int, int]:
    """How many `held_for` and `newest_failed` have to choose from."""
    return int(tx.value(_APPROVALS)), int(tx.value(_FAILURES))


def held_by(tx: Transaction, task: Task) -> str:
    """The scope of the budget that it waits for."""
    return str(tx.value(_HELD_BY, seq=task.seq))


def by_seqs(tx: Transaction, seqs: Sequence[int]) -> list[Task]:
    return load(tx, _BY_SEQS, seqs=list(seqs))


def goal_counts(tx: Transaction) -> dict[str, Counts]:
    return _counted(_GOAL_COUNTS.read(tx))


_DROPPED = select(func.count()).where(IN_GOAL, tasks.c.hold == constant(Waiting.DROPPED.value))


def dropped_count(tx: Transaction, goal_id: str) -> int:
    """How many of a goal's cancelled tasks were taken out of it, and so are not missed."""
    return int(tx.value(_DROPPED, goal_id=goal_id))


_HAS_BRANCH = state_is("done") & tasks.c.branch.is_not(None)
_CHECKOUTS = select(tasks.c.seq, attempts.c.checkout).where(
    _HAS_BRANCH, attempts.c.task == tasks.c.seq, attempts.c.number == tasks.c.claims
)


_UNLANDED = select(tasks.c.goal).where(among(tasks.c.goal, "goal_ids"), _HAS_BRANCH, IS_CURRENT).distinct()


def with_unlanded_work(tx: Transaction, goal_ids: Sequence[str]) -> set[str]:
    """Those of the goals that have a done task whose branch is still there."""
    return set(tx.values(_UNLANDED, goal_ids=list(goal_ids)))


def with_branches(tx: Transaction) -> dict[str, list[Task]]:
    """The done tasks that changed something, by the checkout that they ran from."""
    checkouts: dict[int, str] = dict(tx.rows(_CHECKOUTS))
    found = defaultdict(list)
    for task in load(tx, selecting(_HAS_BRANCH)):
        found[checkouts[task.seq]].append(task)
    return found


_COUNTS = counting.Tally(("queue",), replaced_too=True)
_QUEUE_COUNTS = counting.Tally(("queue",), IN_QUEUE, replaced_too=True)


def counts(tx: Transaction, queue: str) -> Counts:
    return _counted(_QUEUE_COUNTS.read(tx, queue_name=queue)).get(queue, Counts())


def all_counts(tx: Transaction) -> dict[str, Counts]:
    """Every queue that has tasks, by name."""
    return _counted(_COUNTS.read(tx))


def _counted(found: dict[tuple[Any, ...], dict[str, int]]) -> dict[str, Counts]:
    return {group[0]: Counts(**found[group]) for group in sorted(found)}


_PAUSED = select(pauses.c.name).where(pauses.c.kind == text("kind_name"))


def paused(tx: Transaction, kind: str) -> set[str]:
    """The names of the paused queues, or of the paused goals."""
    return set(tx.values(_PAUSED, kind_name=kind))


_ITSELF = select(number("seq"))
_PARENTS = selecting(
    tasks.c.seq.in_(select(dependencies.c.parent).where(dependencies.c.child == number("seq")))
)
_FAILED_ANCESTORS = selecting(
    HAS_FAILED, tasks.c.seq.in_(select(graph.ancestors(_ITSELF, ~state_is("done"))))
)
_HAS_CODE = tasks.c.repository.is_not(None) & ~among(tasks.c.repository, "other_repositories")
_CODE_ANCESTORS = selecting(_HAS_CODE, tasks.c.seq.in_(select(graph.ancestors(_ITSELF, ~_HAS_CODE))))


def parents(tx: Transaction, task: Task) -> list[Task]:
    """In the order that the task names them."""
    found = {parent.id: parent for parent in load(tx, _PARENTS, seq=task.seq)}
    return [found[task_id] for task_id in task.depends_on if task_id in found]


_HAS_CREATED = select(exists().where(tasks.c.seq > number("seq"), tasks.c.creator == text("subject")))


def has_subtasks(tx: Transaction, task: Task) -> bool:
    return bool(tx.value(_HAS_CREATED, seq=task.seq, subject=f"task:{task.id}"))


def failed_ancestors(tx: Transaction, task: Task) -> list[Task]:
    return load(tx, _FAILED_ANCESTORS, seq=task.seq)


def code_ancestors(tx: Transaction, task: Task, others: Sequence[str] = ()) -> list[Task]:
    """The nearest ancestors that ran in any repository but `others`. They hold the code of the rest."""
    return load(tx, _CODE_ANCESTORS, seq=task.seq, other_repositories=list(others))
