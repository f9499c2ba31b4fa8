"""Ingest, workers and sync in one process."""

import os
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from orchestra import locks
from orchestra.errors import OrchestraError
from orchestra.integrations.github import passes
from orchestra.integrations.github.passes import Pass
from orchestra.integrations.github.site import Context, Note
from orchestra.queue import graph
from orchestra.queue.queue import Queue
from orchestra.workers.runner.worker import Worker

# Between syncs while workers run, so that a long task does not hold up the news of a short one.
BUSY_SECONDS = 30.0

Show = Callable[[list[Pass]], None]


def watch(context: Context, show: Show, count: int, every: float | None) -> bool:
    """With `every` None, one round. False if another watch of the same settings is running here."""
    if context.dry_run:
        show(passes.ingest(context) + passes.sync(context))
        return True
    with _alone(context) as is_alone:
        if is_alone:
            crew = _Crew(context, show, count)
            try:
                show(passes.ingest(context))
                _keep_on(context, show, crew, every)
            finally:
                crew.stop()
    return is_alone


def _keep_on(context: Context, show: Show, crew: "_Crew", every: float | None) -> None:
    due = time.monotonic() + (every or 0)
    crew.start()
    while True:
        is_busy = crew.is_busy
        if every is None:
            show(passes.sync(context))
            if not is_busy:
                return
            crew.wait(BUSY_SECONDS)
            continue
        with patiently(show):
            show(passes.sync(context))
        crew.wait(min(due - time.monotonic(), BUSY_SECONDS if is_busy else every))
        if time.monotonic() >= due:
            due = time.monotonic() + every
            with patiently(show):
                show(passes.ingest(context))
                crew.start()


@contextmanager
def patiently(show: Show) -> Iterator[None]:
    """A loop that runs all night outlasts a half-saved settings file, or a database that restarts."""
    try:
        yield
    except OrchestraError as error:
        show([Pass("", [Note("", "error", str(error))])])


@contextmanager
def _alone(context: Context) -> Iterator[bool]:
    name = f"github-{zlib.crc32(os.fsencode(context.config.path.resolve())):08x}.lock"
    descriptor = locks.open_lock(context.config.home.run_file(name))
    try:
        yield locks.try_flock(descriptor)
    finally:
        os.close(descriptor)


class _Crew:
    """Workers for each queue that has work. They leave when it has none."""

    def __init__(self, context: Context, show: Show, count: int) -> None:
        self._context, self._show, self._count = context, show, count
        self._threads = ThreadPoolExecutor(max_workers=256)
        self._running: dict[str, tuple[Worker, Future[None]]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self) -> None:
        context, config = self._context, self._context.config
        for name in config.read().repos:
            repo = config.if_enabled(name)
            if (
                repo
                and repo.queue not in self._running
                and context.database.read(graph.can_go_on, repo.queue)
            ):
                try:
                    queue = Queue(context.database, config.home, repo.queue)
                    worker = Worker(queue, count=self._count, cwd=config.checkout(repo) or context.cwd)
                except OrchestraError as error:
                    self._show([Pass(name, [Note("workers", "error", str(error))])])
                else:
                    self._running[repo.queue] = worker, self._threads.submit(worker.run)

    def wait(self, seconds: float) -> None:
        """Until a queue's workers leave, or the time is up."""
        if not self._running:
            time.sleep(max(seconds, 0))
            return
        wait([run for _, run in self._running.values()], max(seconds, 0), FIRST_COMPLETED)
        for queue, (_, run) in list(self._running.items()):
            if run.done():
                del self._running[queue]
                with patiently(self._show):
                    run.result()

    def stop(self) -> None:
        """They save their work, and give their tasks back."""
        for worker, _ in self._running.values():
            worker.stop()
        self._threads.shutdown()
