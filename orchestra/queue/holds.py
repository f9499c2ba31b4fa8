"""Setting a ready task aside for a budget, a cool-down, a red base or a repair, and bringing it back."""

from sqlalchemy import func, null, update

from orchestra import events
from orchestra.queue import graph
from orchestra.queue.task import Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_HELD, state_is, tasks
from orchestra.store.sql import NOW, Transition, number, text

# The causes that are about a goal's branch. Each is followed by the goal's id.
BASE_FAILING, REPAIR = "base-failing:", "repair:"

_SET_ASIDE = Transition(
    update(tasks)
    .where(tasks.c.seq == number("seq"), state_is("queued"))
    .values(
        hold=text("needs"),
        held_by=text("cause"),
        due_at=number("until"),
        available_at=func.coalesce(number("until"), tasks.c.available_at),
        updated_at=NOW,
    ),
    ("seq",),
    events.record("held", text("detail")),
)
_LIFT = (
    update(tasks)
    .where(IS_HELD, tasks.c.held_by == text("cause"), state_is("queued"))
    .values(hold=null(), held_by=null(), due_at=null(), available_at=NOW, updated_at=NOW)
    .returning(tasks.c.queue, tasks.c.goal)
)


def waiting_for(cause: str) -> Waiting:
    """A cause is "cooldown", one of those above, or a budget's scope."""
    kind = cause.partition(":")[0]
    return (
        Waiting(kind) if kind in (Waiting.COOLDOWN, Waiting.BASE_FAILING, Waiting.REPAIR) else Waiting.BUDGET
    )


def set_aside(tx: Transaction, task: Task, cause: str, until_ms: int | None) -> None:
    """With no time given, the task waits until the cause is lifted."""
    detail = waiting_for(cause).value
    needs = None if until_ms else detail
    tx.change(_SET_ASIDE, seq=task.seq, needs=needs, cause=cause, until=until_ms, detail=detail)
    tx.notify(graph.topic(task.queue))


def lift(tx: Transaction, cause: str) -> set[str]:
    """Make ready all that was set aside for a cause, and return the goals of that."""
    lifted = tx.rows(_LIFT, cause=cause)
    for queue in {queue for queue, _ in lifted}:
        tx.notify(graph.topic(queue))
    return {goal for _, goal in lifted if goal}
