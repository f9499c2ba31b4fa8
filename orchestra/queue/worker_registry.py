"""Which workers serve which queues. It only informs: leases alone decide who may finish a task."""

import socket
from dataclasses import dataclass
from functools import cache

from sqlalchemy import delete, select, update

from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import workers
from orchestra.store.schema.workspace import panes
from orchestra.store.sql import NOW, number, text

_FORGET_AFTER_MS = 86_400_000


@dataclass(frozen=True, slots=True)
class WorkerEntry:
    id: str
    name: str
    queue: str
    slots: int
    host: str
    pid: int
    pane_id: str | None
    started_at: float = 0
    seen_at: float = 0
    alive: bool = True


@cache
def this_host() -> str:
    return socket.gethostname()


def join(tx: Transaction, entry: WorkerEntry, ttl_ms: int) -> None:
    now = tx.now()
    tx.run(
        delete(workers).where((workers.c.id == entry.id) | (workers.c.expires_at < NOW - _FORGET_AFTER_MS))
    )
    identity = {
        name: getattr(entry, name) for name in ("id", "name", "queue", "slots", "host", "pid", "pane_id")
    }
    tx.insert(workers, identity | {"started_at": now, "seen_at": now, "expires_at": now + ttl_ms})


_BEAT = (
    update(workers).where(workers.c.id == text("worker")).values(seen_at=NOW, expires_at=NOW + number("ttl"))
)


def beat(tx: Transaction, worker_id: str, ttl_ms: int) -> None:
    tx.run(_BEAT, worker=worker_id, ttl=ttl_ms)


def leave(tx: Transaction, entry: WorkerEntry) -> None:
    tx.run(delete(workers).where(workers.c.id == entry.id))
    tx.run(update(panes).where(panes.c.id == entry.pane_id).values(on_duty=0))


_ALL = select(workers, workers.c.expires_at > NOW).order_by(workers.c.host, workers.c.queue, workers.c.name)


def entries(tx: Transaction) -> list[WorkerEntry]:
    """Those that have not left. One whose heartbeat has stopped, or whose process is gone, is not alive."""
    found = []
    for worker_id, name, queue, slots, host, pid, pane_id, started, seen, _, is_fresh in tx.rows(_ALL):
        alive = bool(is_fresh) and (host != this_host() or _is_running(pid))
        found.append(
            WorkerEntry(worker_id, name, queue, slots, host, pid, pane_id, started / 1000, seen / 1000, alive)
        )
    return found


def serving(tx: Transaction, queue: str) -> list[WorkerEntry]:
    return [entry for entry in entries(tx) if entry.alive and entry.queue == queue]


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
