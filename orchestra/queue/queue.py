"""A named queue and its claims, as programs use them."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from orchestra import limits
from orchestra.clock import to_ms
from orchestra.errors import InvalidInput
from orchestra.home import Home
from orchestra.options import Spec
from orchestra.queue import claiming, control, graph, leases, queries
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Counts, Creator, NewTask, State, Task
from orchestra.store.database import Database

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


@dataclass(frozen=True, slots=True)
class Claim:
    """A task and the right to finish it. Once that right is lost, every method raises StaleLease."""

    task: Task
    fencing_token: int
    _database: Database = field(repr=False, compare=False)

    @property
    def lease(self) -> leases.Lease:
        return leases.Lease(self.task.seq, self.fencing_token)

    def extend(self, seconds: float) -> float:
        """Set the deadline to `seconds` from now, and return it."""
        ms = to_ms("The extension", seconds, positive=True)
        return self._database.write(leases.extend, self.lease, ms, from_now=True)

    def ack(self, result: str | None = None) -> State:
        _ack(self._database, [self], result)
        return State.DONE

    def nack(self, error: str | None = None, *, requeue: bool = True, delay: float | None = None) -> State:
        """Fail this attempt. Without `delay` the next one follows a backoff."""
        delay_ms = None if delay is None else to_ms("delay", delay)
        return self._database.write(leases.nack, self.lease, error, requeue=requeue, delay_ms=delay_ms)

    def release(self, *, delay: float = 0) -> State:
        """Give the task back without spending an attempt."""
        return self._database.write(leases.release, self.lease, None, to_ms("delay", delay))


class Queue:
    """Exists while it has tasks. Safe to share between threads."""

    def __init__(self, database: Database, home: Home, name: str) -> None:
        self.database = database
        self.home = home
        self.name = limits.check_name("A queue's name", name)

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"

    def enqueue(
        self,
        payload: str = "",
        *,
        title: str = "",
        kind: str = "manual",
        priority: int = 0,
        max_attempts: int = 5,
        lease: float = 30,
        delay: float = 0,
        dedupe_key: str | None = None,
        depends_on: Sequence[str | Task] = (),
        goal: str | None = None,
        spec: Spec | None = None,
        connection: "Connection | Session | None" = None,
    ) -> Task:
        """Add a task. On your own SQLAlchemy `connection`, it commits or rolls back with your rows."""
        new = NewTask(
            payload,
            title=title,
            kind=kind,
            priority=priority,
            max_attempts=max_attempts,
            lease=lease,
            delay=delay,
            dedupe_key=dedupe_key,
            depends_on=depends_on,
            goal=goal,
            spec=spec,
        )
        return self.enqueue_many([new], connection=connection)[0]

    def enqueue_many(
        self, tasks: Iterable[NewTask], *, connection: "Connection | Session | None" = None
    ) -> list[Task]:
        """Add all the tasks in one transaction, or none."""
        if not isinstance(tasks, Iterable):
            raise InvalidInput("A batch is a list of tasks: [NewTask('payload')].")
        batch = list(tasks)
        if connection is None:
            return self.database.write(enqueue, self.name, batch, Creator())
        theirs = _connection_of(connection)
        return self.database.write_on(theirs, lambda tx: enqueue(tx, self.name, batch, Creator()))

    def claim(
        self,
        worker: str,
        count: int = 1,
        lease: float | None = None,
        wait: float = 0,
        *,
        give_up: Callable[[], bool] = lambda: False,
    ) -> list[Claim]:
        """Up to `count` ready tasks. With none ready, wait up to `wait` seconds, or until `give_up()`."""
        limits.check_name("A worker's name", worker)
        count = int(limits.check_integer("count", count, least=1))
        lease_ms = None if lease is None else to_ms("lease", lease, positive=True)
        deadline = time.monotonic() + to_ms("wait", wait) / 1000
        tasks = self.database.write_eagerly(claiming.claim, self.name, worker, count, lease_ms)
        if not tasks and wait:
            with self.database.watch(graph.topic(self.name)) as watch:
                while not give_up():
                    tasks = self.database.write_eagerly(claiming.claim, self.name, worker, count, lease_ms)
                    remaining = deadline - time.monotonic()
                    if tasks or remaining <= 0:
                        break
                    watch.wait(min(remaining, self.database.read(claiming.seconds_until_due, self.name)))
        return [Claim(task, task.fencing_token or 0, self.database) for task in tasks]

    def ack_many(self, claims: Iterable[Claim], result: str | None = None) -> None:
        """Complete the claims in one transaction. StaleLease names any that were lost; the rest are done."""
        held = list(claims)
        for claim in held:
            # Another database's numbers could match a lease here by chance.
            if not isinstance(claim, Claim) or claim._database.id != self.database.id:
                raise InvalidInput("ack_many takes the claims that `claim` gave, from this same database.")
        _ack(self.database, held, result)

    def counts(self) -> Counts:
        return self.database.read(queries.counts, self.name)

    def tasks(self, state: str | None = None, *, after: int = 0, limit: int | None = None) -> list[Task]:
        """Oldest first. To page, pass the last `seq` seen as `after`."""
        if not isinstance(after, int):
            raise InvalidInput(f"after must be the seq of a task, not {after!r}.")
        if limit is not None:
            limits.check_integer("limit", limit, least=0)
        return self.database.read(queries.page, self.name, state, after, limit)

    def pause(self) -> None:
        self.database.write(control.set_paused, control.Group("queue", self.name), True)

    def resume(self) -> None:
        self.database.write(control.set_paused, control.Group("queue", self.name), False)

    def purge(self) -> int:
        """Delete the finished tasks that no unfinished one needs, and say how many."""
        return self.database.write(control.purge, control.Group("queue", self.name))


def _ack(database: Database, claims: Sequence[Claim], result: str | None) -> None:
    held = [claim.lease for claim in claims]
    # One task without dependents needs no second statement, so PostgreSQL acks it in one round trip.
    if len(held) == 1 and database.write_eagerly(leases.ack_if_leaf, claims[0].task.queue, held[0], result):
        return
    if stale := database.write(leases.ack_many, held, result):
        raise database.read(leases.stale, stale)


def _connection_of(given: "Connection | Session") -> Connection:
    if isinstance(given, Connection):
        return given
    from sqlalchemy.orm import Session, scoped_session

    if not isinstance(given, Session | scoped_session):
        raise InvalidInput(
            f"connection must be a SQLAlchemy Connection or Session, not {type(given).__name__}. "
            "Get one from `with engine.begin() as connection`."
        )
    return given.connection()
