"""Approving and rejecting approval tasks. They are held from the start, so no worker can claim one."""

from typing import Any

from sqlalchemy import null, update

from orchestra import events, limits
from orchestra.errors import Conflict
from orchestra.queue import graph, queries
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import state_is, tasks
from orchestra.store.sql import NOW, Transition, constant, number, text


def _decision(event: str, *conditions: Any, **values: Any) -> Transition:
    is_pending = state_is("queued") & (tasks.c.hold == constant(Waiting.APPROVAL.value))
    statement = update(tasks).where(tasks.c.seq == number("seq"), is_pending, *conditions)
    values |= {"due_at": null(), "updated_at": NOW}
    return Transition(statement.values(values), ("seq", "has_dependents"), events.record(event, text("said")))


_APPROVE = _decision(
    "approved", tasks.c.blockers == constant(0), state=constant("done"), hold=null(), result=text("said")
)
# It keeps its hold, so a retry asks again.
_REJECT = _decision("rejected", state=constant("failed"), error=text("said"))


def approve(tx: Transaction, task: Task, note: str | None = None) -> Task:
    """The note becomes the task's result, which its dependents are told."""
    rows = tx.change(_APPROVE, seq=task.seq, said=_message("Approved", note))
    if rows and rows[0][1]:
        graph.unblock_dependents(tx, [task.seq])
    return _decided(tx, task, bool(rows))


def reject(tx: Transaction, task: Task, reason: str | None = None) -> Task:
    return _decided(tx, task, bool(tx.change(_REJECT, seq=task.seq, said=_message("Rejected", reason))))


def _message(word: str, text: str | None) -> str:
    return (
        f"{word}: {limits.check_text('The message', text, limits.ERROR_CHARACTERS)}" if text else f"{word}."
    )


def _decided(tx: Transaction, task: Task, changed: bool) -> Task:
    task = queries.get(tx, task.id)
    if changed:
        tx.notify(graph.topic(task.queue))
        return task
    if not (task.spec and task.spec.approval):
        raise Conflict(f"Task {task.name} is not an approval. `orchestra why {task.id8}` says what it needs.")
    if task.state == State.QUEUED:
        raise Conflict(f"Task {task.name} cannot be approved yet: its dependencies are not all done.")
    again = f" To ask again: orchestra retry {task.id8}" if task.state.has_failed else ""
    raise Conflict(f"Task {task.name} is already {task.state}.{again}")
