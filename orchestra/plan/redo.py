"""Sending a finished task back. It and its descendants are replaced, so no accepted commit changes."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select

from orchestra import limits
from orchestra.errors import Conflict, InvalidInput
from orchestra.options import Spec
from orchestra.plan import submit
from orchestra.queue import budget_scopes, control, queries, versions
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Creator, NewTask, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_CURRENT, tasks
from orchestra.store.sql import among

_CURRENT = select(tasks.c.seq, tasks.c.allowance).where(among(tasks.c.seq, "seqs"), IS_CURRENT)


def redo(tx: Transaction, task: Task, feedback: str) -> list[Task]:
    """The new tasks, that which was sent back first. An agent goes on from its earlier work."""
    return list(redo_all(tx, [(task, feedback)]).values())


def redo_all(tx: Transaction, sent_back: Sequence[tuple[Task, str]]) -> dict[str, Task]:
    """The new tasks, by the ids of those that they replace. Each is replaced once, whatever it depends on."""
    tx.lock("redo")
    seqs = submit.with_descendants(tx, [task.seq for task, _ in sent_back])
    allowances: dict[int, int] = dict(tx.rows(_CURRENT, seqs=list(seqs)))
    for task, feedback in sent_back:
        if not limits.check_text("The feedback", feedback, limits.ERROR_CHARACTERS).strip():
            raise InvalidInput("The feedback is empty. Say what should be different.")
        if task.state.is_live:
            raise Conflict(f"Task {task.name} is {task.state}. Only a finished task can be sent back.")
        if task.seq not in allowances:
            raise Conflict(f"Task {task.id8} has been replaced already. Send back the newer one.")
    said = {task.id: feedback for task, feedback in sent_back}
    revived = submit.with_descendants(tx, [t.seq for t, _ in sent_back if t.waiting == Waiting.DROPPED])
    outdated = queries.by_seqs(tx, list(allowances))
    submit.retire(tx, list(allowances), "Replaced by a redo.")
    successors: dict[str, Task] = {}
    for old in outdated:
        spec = old.spec and replace(old.spec, redo_from=None, redo_of=None)
        parents = [successors.get(parent.id, parent) for parent in queries.parents(tx, old)]
        new = NewTask(
            old.payload,
            title=old.title,
            kind=old.kind,
            priority=old.priority,
            max_attempts=allowances[old.seq],
            lease=old.lease,
            depends_on=parents,
            goal=old.goal_id,
            key=old.key,
            spec=_sent_back(queries.with_history(tx, old), said[old.id]) if old.id in said else spec,
        )
        creator = Creator(old.creator, old.authority, payers=tuple(budget_scopes.inherited(tx, old.id)))
        (successors[old.id],) = enqueue(tx, old.queue, [new], creator)
        versions.link(tx, old, successors[old.id])
    # What was dropped stays so. It is replaced all the same, or a dropped approval would hold nothing back.
    for old in outdated:
        if old.waiting == Waiting.DROPPED and old.seq not in revived:
            control.drop(tx, successors.pop(old.id))
    return successors


def _sent_back(task: Task, feedback: str) -> Spec:
    spec = task.spec or Spec()
    work = spec.redo_from
    for attempt in task.history:
        end = task.commit if task.commit and attempt.number == task.claims else attempt.saved_ref
        if attempt.start_commit and end:
            work = attempt.start_commit, end
    said = "\n\n".join(filter(None, (spec.feedback, feedback)))
    return replace(spec, feedback=said, redo_from=work, redo_of=task.id)
