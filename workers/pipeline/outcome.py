"""Why a run ended without its result."""

from collections.abc import Sequence

from orchestra.errors import OrchestraError, listing
from orchestra.queue import queries
from orchestra.queue.explain import explain
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction

_MOST_NAMED = 5
_LONGEST_CALL = 300


class Unfinished(OrchestraError):
    """`tasks` are the causes, and `task` is the first. What was done is kept for the next run."""

    def __init__(self, message: str, tasks: Sequence[Task] = ()) -> None:
        super().__init__(message)
        self.tasks = tuple(tasks)

    @property
    def task(self) -> Task:
        return self.tasks[0]


class StepFailed(Unfinished):
    code = "step-failed"


class StepWaiting(Unfinished):
    """A step needs a person: an approval, an answer, more budget, or an end to a pause."""

    code = "step-waiting"


def require_done(tx: Transaction, tasks: Sequence[Task]) -> None:
    if failed := [task for task in tasks if task.state.has_failed]:
        first = queries.with_history(tx, failed[0])
        ending = "was cancelled" if first.state == State.CANCELLED else "failed"
        lines = [f"The step {first.name} {ending}. {first.error or ''}".strip()]
        if first.payload:
            lines.append(f"Its call: {first.payload[:_LONGEST_CALL]}")
        if any(attempt.log for attempt in first.history):
            lines.append(f"Its output: orchestra logs {first.id8}")
        if others := [task.name for task in failed[1:]]:
            lines.append(f"Also failed: {listing(others, _MOST_NAMED)}.")
        if first.is_rejected:
            lines.append(f"To ask again: orchestra retry {first.id8}")
        else:
            lines.append("Run the pipeline again to retry. Finished steps are kept.")
        raise StepFailed("\n".join(lines), [first, *failed[1:]])
    if live := [task for task in tasks if task.state.is_live]:
        held = [task for task in live if task.waiting != Waiting.DEPENDENCIES] or live
        lines = [f"The step {task.name} cannot go on. {explain(tx, task)}" for task in held[:_MOST_NAMED]]
        raise StepWaiting("\n".join([*lines, "Then run the pipeline again. Finished steps are kept."]), held)
