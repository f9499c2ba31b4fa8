"""Where a set of tasks stands, for someone who waits on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from orchestra import events
from orchestra.queue import graph, roster
from orchestra.queue.explain import Explanation, explain
from orchestra.queue.task import Counts, State, Task, Waiting
from orchestra.store.engine import Transaction

_MOST_NEEDS = 10


@dataclass(frozen=True)
class Progress:
    tasks: Sequence[Task]
    # Those that ended after the waiter's cursor.
    ended: Sequence[Task]
    # Every task has ended, or cannot start without a person.
    settled: bool
    cursor: int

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
    is_moving = any(task.waiting in (None, Waiting.DELAY) for task in live)
    behind_others = {task.queue for task in live if task.waiting == Waiting.DEPENDENCIES}
    settled = not is_moving and not any(graph.can_go_on(tx, queue) for queue in behind_others)
    return Progress(tasks, ended, settled, events.latest(tx))


def needs(tx: Transaction, progress: Progress) -> list[tuple[Task, Explanation]]:
    """What will not move unless the waiter acts: failures, then what is stuck, then what nobody serves."""
    found = [task for task in progress.tasks if task.state in (State.FAILED, State.DEAD)]
    queued = [task for task in progress.tasks if task.state == State.QUEUED]
    if progress.settled:
        found += [task for task in queued if not (found and task.waiting == Waiting.DEPENDENCY_FAILED)]
    else:
        first_ready = {task.queue: task for task in reversed(queued) if task.waiting is None}
        busy = {task.queue for task in progress.tasks if task.state == State.CLAIMED}
        found += [
            task for queue, task in first_ready.items() if queue not in busy and not roster.serving(tx, queue)
        ]
    return [(task, explain(tx, task)) for task in found[:_MOST_NEEDS]]
