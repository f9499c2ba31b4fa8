"""Reading a client's requests, and running each in the thread that read it.

Most are done at once, and that thread reads on. If one takes long, another thread takes over the reading.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from orchestra import limits
from orchestra.integrations.server.lines import Lines

Job = Callable[[], None]

# Each call that waits holds a thread.
MOST_CALLS = 1000
_LONG_SECONDS = 0.02
_THREADS = ThreadPoolExecutor(limits.CONNECTIONS + MOST_CALLS, "reader")


async def read_requests(lines: Lines, sort: Callable[[bytes], Job | None]) -> None:
    """Until the lines end. `sort` sees each in order, in some thread, and gives the work that it asks for."""
    readers = _Readers(lines, sort)
    readers.relieve()
    await asyncio.wrap_future(readers.ended)


class _Readers:
    def __init__(self, lines: Lines, sort: Callable[[bytes], Job | None]) -> None:
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        self._lines = lines
        self._sort = sort
        self._loop = asyncio.get_running_loop()
        self._turn = threading.Lock()
        self._jobs: list[Job] = []
        # Or a client that reads no replies would collect every thread. Cancelled calls take a moment to end.
        self._room = threading.Semaphore(2 * limits.CALLS_A_CONNECTION)
        self._is_watched = False

    def relieve(self) -> None:
        if self._turn.acquire(blocking=False):
            _THREADS.submit(self._read)

    def _read(self) -> None:
        try:
            while (line := self._lines.read(limits.FRAME_BYTES)) is not None:
                if (job := self._sort(line)) and not self._run(job):
                    return
            self.ended.set_result(None)
        except Exception as error:
            self.ended.set_exception(error)

    def _run(self, job: Job) -> bool:
        """False if another thread reads by now."""
        self._room.acquire()
        self._jobs.append(job)
        self._turn.release()
        if len(self._jobs) > 1:
            self.relieve()
        elif not self._is_watched:
            self._is_watched = True
            self._loop.call_soon_threadsafe(self._watch)
        try:
            job()
        finally:
            self._jobs.remove(job)
            self._room.release()
        return self._turn.acquire(blocking=False)

    def _watch(self, seen: Job | None = None) -> None:
        """In the event loop. A job that is seen twice is a long one."""
        self._is_watched = False
        if seen in self._jobs:
            self.relieve()
        elif running := self._jobs[-1:]:
            self._is_watched = True
            self._loop.call_later(_LONG_SECONDS, self._watch, running[0])
