"""Which workers claim nothing because a disk of theirs is nearly full."""

from sqlalchemy import delete, select

from orchestra import events
from orchestra.queue import worker_registry
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import low_disks

FIX = "orchestra gc"
_ALL = select(low_disks)


def note(tx: Transaction, worker: worker_registry.WorkerEntry, reason: str | None) -> None:
    """Record why a worker claims nothing, or with None that it claims again."""
    before = tx.rows(delete(low_disks).where(low_disks.c.worker == worker.id).returning(low_disks.c.worker))
    if reason:
        tx.insert(low_disks, {"worker": worker.id, "reason": reason})
    if bool(before) != bool(reason):
        events.log(tx, "disk-low" if reason else "disk-freed", queue=worker.queue, detail=reason)


def reasons(tx: Transaction) -> dict[str, str]:
    """By worker id. One that has died may still be among them."""
    return dict(tx.rows(_ALL))


def of_queue(tx: Transaction, queue: str) -> str | None:
    """Why nothing is claimed, if every worker of the queue is short of space."""
    noted = reasons(tx)
    found = [noted.get(worker.id) for worker in worker_registry.serving(tx, queue)] if noted else []
    return found[0] if found and all(found) else None
