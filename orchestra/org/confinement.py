"""A task that has run in a sandbox stays in one. Its authority says so, and passes to all that it creates."""

from sqlalchemy import update

from orchestra.options import Spec
from orchestra.org.authority import Authority, Scope
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import tasks

_NONE = Spec()


def of(task: Task) -> Spec:
    """The least isolation that the task may have, by its own spec and its authority."""
    if task.authority is None and task.spec is None:
        return _NONE
    authority, spec = Authority.from_json(task.authority), task.spec or _NONE
    return Spec(
        sandbox=authority.is_sandboxed or spec.is_sandboxed or None,
        network=False if authority.is_offline or spec.network is False else None,
    )


def confine(tx: Transaction, task: Task, spec: Spec) -> None:
    """Before the attempt gets its token. Other queues have other repositories, so it reaches only its own."""
    scope = Scope(queues=(task.queue,), sandboxed=True, offline=spec.network is False)
    authority = Authority.from_json(task.authority).within([scope])
    tx.run(update(tasks).where(tasks.c.seq == task.seq).values(authority=authority.to_json()))
