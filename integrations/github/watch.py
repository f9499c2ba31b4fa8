"""`github watch`: runs ingest, workers and sync in one process."""

import os
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from orchestra import locks
from orchestra.config.github import Repo
from orchestra.errors import InvalidInput, OrchestraError
from orchestra.integrations.github import status, sync
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.repo_sync import Context, Note
from orchestra.integrations.github.sync import SyncResult
from orchestra.queue import graph, queries
from orchestra.queue.queue import Queue
from orchestra.queue.task import State, Waiting
from orchestra.store.engine import Transaction
from orchestra.workers.worker.worker import Worker

# Between syncs while workers run, so that a long task does not delay publishing a short one.
BUSY_SECONDS = 30.0
POLL_SECONDS = 1.0

Show = Callable[[list[SyncResult]], None]


def watch(context: Context, show: Show, count: int, every: float | None) -> bool:
    """With `every` None, one round. False if another watch of the same settings is running here."""
    if context.dry_run:
        show(sync.ingest(context) + sync.sync(context))
        return True
    with _watch_lock(context) as is_alone:
        if is_alone:
            failed_before = _failures(context)
            pool = _WorkerPool(context, show, count)
            try:
                _sync_until_done(_Round(context, show), show, pool, every)
            finally:
                pool.stop()
            # Old failures do not count, or one would fail every round of cron that follows it.
            show([failure for task_id, failure in _failures(context).items() if task_id not in failed_before])
    return is_alone


def _failures(context: Context) -> dict[str, SyncResult]:
    """What is labelled as failed now, by task."""
    found = {}
    for name, repo in context.config.read().repos.items():
        for one in context.database.read(status.job_statuses, name, repo):
            if one.status == "failed" and one.task_id:
                detail = f"{one.detail} See `orchestra show {one.task_id[:8]}`.".lstrip()
                found[one.task_id] = SyncResult(name, [Note(one.subject, "failed", detail)])
    return found


class _Round:
    """An ingest, and the syncs that follow it."""

    def __init__(self, context: Context, show: Show) -> None:
        self._context, self._show = context, show
        self._ingests: list[SyncResult] = []

    def begin(self) -> None:
        self._ingests = sync.ingest(self._context)
        self._show(self._ingests)

    def sync(self) -> bool:
        """Whether it queued a task: a repair, or an issue that waited for a pull request to be opened."""
        results = sync.sync(self._context)
        self._show(results)
        for name in [one.repo for one in results if any(note.action == "pr-opened" for note in one.notes)]:
            notes = [note for one in self._ingests if one.repo == name for note in one.notes]
            if any(note.reason == status.BLOCKED for note in notes):
                taken = sum(note.action == "queue" and note.subject.startswith("#") for note in notes)
                again = sync.ingest(self._context, name, ["issues"], taken=taken)
                self._show(again)
                self._ingests, results = self._ingests + again, results + again
        return any(note.action == "queue" for one in results for note in one.notes)


def _sync_until_done(this_round: _Round, show: Show, pool: "_WorkerPool", every: float | None) -> None:
    this_round.begin()
    due = time.monotonic() + (every or 0)
    pool.start()
    has_queued = False
    while True:
        is_busy = pool.is_busy
        with _showing_errors(show) if every else nullcontext():
            has_queued |= this_round.sync()
            # Only once the workers have left is it sure that none is about to leave without the new task.
            if has_queued:
                pool.start()
                has_queued, is_busy = is_busy, is_busy or pool.is_busy
        if every is None:
            if not is_busy:
                return
            pool.wait(BUSY_SECONDS)
            continue
        pool.wait(min(due - time.monotonic(), BUSY_SECONDS if is_busy else every))
        if time.monotonic() >= due:
            due = time.monotonic() + every
            with _showing_errors(show):
                this_round.begin()
                pool.start()


@contextmanager
def _showing_errors(show: Show) -> Iterator[None]:
    """Show an error and go on, so that a watch survives a half-saved settings file or a database restart."""
    try:
        yield
    except OrchestraError as error:
        show([SyncResult("", [Note("", "error", str(error))])])


def _watch_lock(context: Context) -> AbstractContextManager[bool]:
    name = f"github-{zlib.crc32(os.fsencode(context.config.path.resolve())):08x}.lock"
    return locks.try_holding(context.config.home.run_file(name))


def _is_waiting_for_budget(tx: Transaction, queue: str) -> bool:
    """If so, workers are stopped. Otherwise a single round would last until the budget resets."""
    if queries.page(tx, queue, State.CLAIMED, limit=1):
        return False
    waits = {task.waiting for task in queries.page(tx, queue, State.QUEUED)}
    return bool(waits & {Waiting.BUDGET, Waiting.COOLDOWN}) and not waits & {None, Waiting.DELAY}


class _WorkerPool:
    """Workers for each queue that has work. They leave when it has none."""

    def __init__(self, context: Context, show: Show, count: int) -> None:
        self._context, self._show, self._count = context, show, count
        self._threads = ThreadPoolExecutor(max_workers=256)
        self._running: dict[str, tuple[Worker, Future[None]]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self) -> None:
        config, database = self._context.config, self._context.database
        queues: dict[str, dict[str, Repo]] = {}
        for name in config.read().repos:
            if repo := config.if_enabled(name):
                queues.setdefault(repo.queue, {})[name] = repo
        for queue, repos in queues.items():
            if queue not in self._running and database.read(graph.can_go_on, queue):
                with _showing_errors(self._show):
                    clones = [self._clone(name, repo) for name, repo in repos.items()]
                    worker = Worker(Queue(database, config.home, queue), count=self._count, cwd=clones[0])
                    self._running[queue] = worker, self._threads.submit(worker.run)

    def _clone(self, name: str, repo: Repo) -> Path:
        """A task that was queued without a clone runs in its worker's, which must then be the right one."""
        context = self._context
        if named := context.config.checkout(repo):
            return named
        with suppress(InvalidInput):
            _, path = Clone.at(context.cwd, repo.pr.remote, context.env).remote_host_and_path()
            if f"/{path}".endswith(f"/{name.casefold()}"):
                return context.cwd
        raise InvalidInput(f"The tasks of {name} need a clone to run in. Set its pr.checkout.")

    def wait(self, seconds: float) -> None:
        """Until a queue's workers leave, or the time is up."""
        deadline = time.monotonic() + seconds
        runs = [run for _, run in self._running.values()]
        if not runs:
            time.sleep(max(seconds, 0))
        while runs and not wait(runs, POLL_SECONDS, FIRST_COMPLETED).done and time.monotonic() < deadline:
            for queue, (worker, _) in self._running.items():
                with _showing_errors(self._show):
                    if self._context.database.read(_is_waiting_for_budget, queue):
                        worker.stop()
        for queue, (_, run) in list(self._running.items()):
            if run.done():
                del self._running[queue]
                with _showing_errors(self._show):
                    run.result()

    def stop(self) -> None:
        """They save their work, and give their tasks back."""
        for worker, _ in self._running.values():
            worker.stop()
        self._threads.shutdown()
