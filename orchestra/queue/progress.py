"""Where a set of tasks stands, for someone who waits on them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from orchestra import events
from orchestra.queue import graph, low_disks, queries, questions, worker_registry
from orchestra.queue.explain import Explanation, explain
from orchestra.queue.task import Counts, State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import events as event_log
from orchestra.store.sql import number

_MOST_NEEDS = 10
_MOST_HELD = 500
_CHANGED = select(event_log.c.task_id).where(event_log.c.seq > number("after")).distinct()


@dataclass(frozen=True)
class Progress:
    tasks: Sequence[Task]
    # Those that ended after the waiter's cursor.
    ended: Sequence[Task]
    # Every task has ended, or cannot start without a person.
    settled: bool
    cursor: int
    # Those with an open question.
    asking: Sequence[Task] = ()
    has_new_question: bool = False

    @property
    def counts(self) -> Counts:
        return count(self.tasks)

    @property
    def has_new_failure(self) -> bool:
        return any(task.state in (State.FAILED, State.DEAD) for task in self.ended)


def count(tasks: Sequence[Task]) -> Counts:
    return Counts(**Counter(str(task.state) for task in tasks))


def measure(tx: Transaction, tasks: Sequence[Task], after: int | None) -> Progress:
    ended = [task for task in tasks if not task.state.is_live]
    if after is not None:
        recent = events.tasks_ended(tx, after)
        ended = [task for task in ended if task.id in recent]
    live = [task for task in tasks if task.state.is_live]
    now = tx.now() / 1000
    # A day's budget comes back by itself.
    is_moving = any(
        task.waiting in (None, Waiting.DELAY, Waiting.COOLDOWN, Waiting.REPAIR)
        or (task.waiting == Waiting.BUDGET and task.available_at > now)
        for task in live
    )
    behind_others = {task.queue for task in live if task.waiting == Waiting.DEPENDENCIES}
    settled = not is_moving and not any(graph.can_go_on(tx, queue) for queue in behind_others)
    asked = {question.task_seq for question in questions.all_open(tx)}
    asking = [task for task in live if task.seq in asked]
    is_new = any(
        after is None or "asked" in [event.type for event in events.read(tx, after, task_id=task.id)]
        for task in asking
    )
    return Progress(tasks, ended, settled, events.latest(tx), asking, is_new)


def changed_since(tx: Transaction, after: int) -> set[str]:
    """The ids of the tasks that something has happened to."""
    tx.publish_events()
    return set(tx.values(_CHANGED, after=after))


def needs(tx: Transaction, progress: Progress) -> list[tuple[Task, Explanation]]:
    """What will not move unless the waiter acts: holds, failures, what is stuck, what nobody serves."""
    queued = [task for task in progress.tasks if task.state == State.QUEUED]
    found = [*progress.asking, *(task for task in queued if task.waiting == Waiting.APPROVAL)]
    found += _one_for_each_budget(tx, [task for task in queued if task.waiting == Waiting.BUDGET])
    found += _one_for_each_goal(task for task in queued if task.waiting == Waiting.BASE_FAILING)
    found += [task for task in progress.tasks if task.state in (State.FAILED, State.DEAD)]
    if progress.settled:
        stuck = (
            [Waiting.PAUSED] if found else [Waiting.PAUSED, Waiting.DEPENDENCIES, Waiting.DEPENDENCY_FAILED]
        )
        found += [task for task in queued if task.waiting in stuck]
    else:
        first_ready = {task.queue: task for task in reversed(queued) if task.waiting is None}
        busy = {task.queue for task in progress.tasks if task.state == State.CLAIMED}
        found += [
            task
            for queue, task in first_ready.items()
            if queue not in busy and (not worker_registry.serving(tx, queue) or low_disks.of_queue(tx, queue))
        ]
    return [(task, explain(tx, task)) for task in found[:_MOST_NEEDS]]


def needs_a_person(tx: Transaction, most_of_a_kind: int = 20) -> list[tuple[Task, Explanation]]:
    """In the whole database: questions, approvals, spent budgets, and the newest failures."""
    found = queries.by_seqs(tx, [one.task_seq for one in questions.all_open(tx)[:most_of_a_kind]])
    found += queries.held_for(tx, Waiting.APPROVAL, most_of_a_kind)
    found += _one_for_each_budget(tx, queries.held_for(tx, Waiting.BUDGET, _MOST_HELD))
    found += _one_for_each_goal(queries.held_for(tx, Waiting.BASE_FAILING, _MOST_HELD))
    found += queries.newest_failed(tx, most_of_a_kind)
    return [(task, explain(tx, task)) for task in found]


def _one_for_each_goal(held: Iterable[Task]) -> list[Task]:
    return list({task.goal_id: task for task in reversed(list(held))}.values())


def _one_for_each_budget(tx: Transaction, held: Sequence[Task]) -> list[Task]:
    first: dict[str, Task] = {}
    for task in held[:_MOST_HELD]:
        if task.waiting == Waiting.BUDGET:
            first.setdefault(queries.held_by(tx, task), task)
    return list(first.values())
