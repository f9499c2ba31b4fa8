"""The library for async programs, on anyio. Each call runs the sync method of the same name in a thread."""

import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import anyio
from anyio import to_thread

from orchestra.clock import Clock
from orchestra.core import Orchestra
from orchestra.errors import StaleLease
from orchestra.queue import graph
from orchestra.queue.queue import Claim, Queue
from orchestra.queue.task import Task
from orchestra.store.database import LOCK_TIMEOUT, Durability

P = ParamSpec("P")
T = TypeVar("T")
Sync = TypeVar("Sync")


class _Wrapper(Generic[Sync]):
    def __init__(self, sync: Sync) -> None:
        self.sync = sync

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.sync!r})"


def _in_thread(
    method: Callable[Concatenate[Sync, P], T],
) -> Callable[Concatenate[_Wrapper[Sync], P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def wrapper(self: _Wrapper[Sync], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await to_thread.run_sync(partial(method, self.sync, *args, **kwargs))

    return wrapper


class AsyncClaim(_Wrapper[Claim]):
    @property
    def task(self) -> Task:
        return self.sync.task

    @property
    def fencing_token(self) -> int:
        return self.sync.fencing_token

    extend = _in_thread(Claim.extend)
    ack = _in_thread(Claim.ack)
    nack = _in_thread(Claim.nack)
    release = _in_thread(Claim.release)


class AsyncQueue(_Wrapper[Queue]):
    @property
    def name(self) -> str:
        return self.sync.name

    enqueue = _in_thread(Queue.enqueue)
    enqueue_many = _in_thread(Queue.enqueue_many)
    counts = _in_thread(Queue.counts)
    tasks = _in_thread(Queue.tasks)
    pause = _in_thread(Queue.pause)
    resume = _in_thread(Queue.resume)
    purge = _in_thread(Queue.purge)

    async def claim(
        self, worker: str, count: int = 1, lease: float | None = None, wait: float = 0
    ) -> list[AsyncClaim]:
        """As `Queue.claim`. If it is cancelled, whatever it took goes back without spending an attempt."""
        claiming = _Claiming(self.sync)
        try:
            # A thread of its own, or forty waiting claims would keep out the enqueue that they wait for.
            work = partial(claiming.run, worker, count, lease, wait)
            await to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
        except anyio.get_cancelled_exc_class():
            claiming.abandoned.set()
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(claiming.undo, limiter=anyio.CapacityLimiter(1))
            raise
        return list(map(AsyncClaim, claiming.claims))

    async def ack_many(self, claims: Iterable[AsyncClaim], result: str | None = None) -> None:
        held = [claim.sync if isinstance(claim, AsyncClaim) else claim for claim in claims]
        await to_thread.run_sync(self.sync.ack_many, held, result)


class _Claiming:
    """A claim in a thread, which cannot be cancelled, but can be undone."""

    def __init__(self, queue: Queue) -> None:
        self.claims: list[Claim] = []
        self.abandoned = threading.Event()
        self._queue = queue
        self._running = threading.Lock()

    def run(self, worker: str, count: int, lease: float | None, wait: float) -> None:
        with self._running:
            if not self.abandoned.is_set():
                self.claims = self._queue.claim(worker, count, lease, wait, give_up=self.abandoned.is_set)

    def undo(self) -> None:
        if self._running.locked():
            self._queue.database.write(lambda tx: tx.notify(graph.topic(self._queue.name)))
        with self._running:
            for claim in self.claims:
                with suppress(StaleLease):
                    claim.release()


class AsyncOrchestra(_Wrapper[Orchestra]):
    """`Orchestra`, with methods to await. `sync` is the same database for code that cannot."""

    @classmethod
    def open(
        cls,
        database: str | os.PathLike[str] | None = None,
        *,
        durability: Durability = "full",
        clock: Clock | None = None,
        lock_timeout: float = LOCK_TIMEOUT,
    ) -> "_Opening":
        """Use it with `async with`, or await it and `close` it yourself."""
        return _Opening(
            partial(Orchestra.open, database, durability=durability, clock=clock, lock_timeout=lock_timeout)
        )

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(self.sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def queue(self, name: str) -> AsyncQueue:
        return AsyncQueue(self.sync.queue(name))

    queues = _in_thread(Orchestra.queues)
    task = _in_thread(Orchestra.task)
    goal = _in_thread(Orchestra.goal)
    pause = _in_thread(Orchestra.pause)
    resume = _in_thread(Orchestra.resume)
    purge = _in_thread(Orchestra.purge)
    why = _in_thread(Orchestra.why)
    cancel = _in_thread(Orchestra.cancel)
    retry = _in_thread(Orchestra.retry)
    redo = _in_thread(Orchestra.redo)
    retry_all = _in_thread(Orchestra.retry_all)
    drop = _in_thread(Orchestra.drop)
    approve = _in_thread(Orchestra.approve)
    reject = _in_thread(Orchestra.reject)
    answer = _in_thread(Orchestra.answer)
    receipt = _in_thread(Orchestra.receipt)
    budget = _in_thread(Orchestra.budget)
    set_budget = _in_thread(Orchestra.set_budget)
    events = _in_thread(Orchestra.events)


class _Opening(Awaitable[AsyncOrchestra]):
    def __init__(self, open_sync: Callable[[], Orchestra]) -> None:
        self._open_sync = open_sync

    def __await__(self) -> Generator[Any, None, AsyncOrchestra]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncOrchestra:
        self._opened = AsyncOrchestra(await to_thread.run_sync(self._open_sync))
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()
