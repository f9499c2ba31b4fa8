"""One pass over everything that ages. It is safe to end at any moment, and to run beside anything."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Concatenate, ParamSpec

from orchestra import retention
from orchestra.config.sections import Keep
from orchestra.errors import OrchestraError
from orchestra.queue import goals
from orchestra.store.engine import Transaction
from orchestra.workers.git import Repository
from orchestra.workers.maintenance import files, refs
from orchestra.workers.maintenance.files import is_older
from orchestra.workers.panes.control.launch import Launcher
from orchestra.workers.panes.folder import PaneFolder
from orchestra.workers.process.trees import is_alive, recall
from orchestra.workers.worker import pool
from orchestra.workspace import panes

P = ParamSpec("P")

# Between two transactions, so that other writers get their turn.
PAUSE_SECONDS = 0.02


@dataclass
class Removed:
    # How many of each kind.
    removed: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


@dataclass
class Retention:
    launcher: Launcher
    keep: Keep
    # The tasks that something outside the queue still needs the events, files and refs of.
    awaited: Collection[str] = ()
    # Also drop refs to work that no branch of the user's contains.
    unlanded: bool = False
    # A directory whose repository is looked at, besides those in which tasks have run.
    cwd: Path | None = None
    _removed: Removed = field(default_factory=Removed, init=False)
    _erased: set[str] = field(default_factory=set, init=False)

    def run(self) -> Removed:
        """A kind that fails is reported, and does not stop the others."""
        database, home, keep = self.launcher.database, self.launcher.home, self.keep
        kinds: dict[str, Iterable[object]] = {
            "events": self._events(),
            "messages": self._batches(retention.drop_acknowledged_messages, _ms(keep.messages)),
            "requests": self._batches(retention.drop_requests, _ms(keep.requests)),
            "workers": self._batches(retention.drop_lost_workers, _ms(keep.workers)),
            "exitedPanes": close_exited(self.launcher, keep.exited_panes),
            "closedPanes": self._erase_closed_panes(),
            "tokens": self._subjects(),
            "logs": files.drop_logs(database, home, keep.logs, self.awaited),
            "environments": files.drop_environments(database, home, keep.refs, self.awaited),
            "caches": files.drop_caches(home, keep.caches),
            "checkouts": files.drop_checkouts(home, keep.checkouts),
            "sockets": files.drop_dead_ends(home),
            "refs": self._refs(),
        }
        for kind, removals in kinds.items():
            with self._reporting(kind):
                for _ in removals:
                    self._removed.removed[kind] += 1
        return self._removed

    @contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OrchestraError, OSError) as error:
            self._removed.problems.append(f"Cannot clear old {what}: {error}")

    def _batches(
        self, drop: Callable[Concatenate[Transaction, P], int], /, *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[object]:
        while True:
            count = self.launcher.database.write(drop, *args, **kwargs)
            yield from range(count)
            if count < retention.BATCH:
                return
            time.sleep(PAUSE_SECONDS)

    def _events(self) -> Iterator[object]:
        ages = _ms(self.keep.events), _ms(self.keep.stalled_readers)
        first_kept = self.launcher.database.read(retention.first_event_to_keep, *ages)
        yield from self._batches(retention.drop_events, first_kept, list(self.awaited))

    def _erase_closed_panes(self) -> Iterator[object]:
        launcher = self.launcher
        closed = launcher.database.read(
            retention.long_closed_panes, launcher.site, _ms(self.keep.closed_panes)
        )
        yield from erase(launcher, closed)
        self._erased.update(closed)

    def _subjects(self) -> Iterator[object]:
        launcher, database = self.launcher, self.launcher.database
        for queue in {goal.queue for goal in database.read(goals.find)}:
            pool.forget_finished(launcher, queue)
        held = pool.tokens_in_use(launcher)
        gone = database.read(retention.forgotten, launcher.site, self._erased, _ms(self.keep.tokens), held)
        for start in range(0, len(gone), retention.BATCH):
            database.write(retention.forget, batch := gone[start : start + retention.BATCH])
            yield from batch
            time.sleep(PAUSE_SECONDS)

    def _refs(self) -> Iterator[object]:
        database, seen = self.launcher.database, set()
        for place in filter(Path.is_dir, {*database.read(refs.places), *filter(None, [self.cwd])}):
            with self._reporting(f"refs in {place}"):
                if (repository := Repository.find(place)) and repository.common_dir not in seen:
                    seen.add(repository.common_dir)
                    yield from refs.drop(database, repository, self.keep.refs, self.awaited, self.unlanded)


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def close_exited(launcher: Launcher, age: float) -> Iterator[str]:
    open_panes = launcher.database.read(panes.open_panes, launcher.site)
    for pane_id, process in launcher.host.processes(pane.id for pane in open_panes).items():
        if process.status == "exited" and _close_if_long_gone(launcher, pane_id, age):
            yield pane_id


def _close_if_long_gone(launcher: Launcher, pane_id: str, age: float) -> bool:
    with launcher.exclusively():
        pane = launcher.database.read(panes.get, launcher.site, pane_id)
        process = launcher.host.processes([pane_id])[pane_id]
        if pane is None or pane.closed_at is not None or process.status != "exited":
            return False
        folder = PaneFolder(launcher.home, pane_id)
        run = folder.find_run()
        # Closing would end what it left running, as under nohup.
        if run and any(map(is_alive, recall(run.processes))):
            return False
        exited = folder.path / "run.json"
        if process.exit_code is None:
            # It went down with its host, and nothing says when. Its time counts from our first look.
            exited = launcher.home.folder("panes", pane_id) / f"lost-{process.pid}"
            if not exited.exists():
                exited.touch()
        if not is_older(exited, age):
            return False
        launcher.close([pane])
        return True


def erase(launcher: Launcher, closed: list[str]) -> Iterator[str]:
    for pane_id in closed:
        launcher.forget_launch(pane_id)
        for lock in launcher.home.path.glob(f"views/{pane_id}-*.lock"):
            lock.unlink(missing_ok=True)
        if (folder := PaneFolder(launcher.home, pane_id)).path.exists():
            folder.delete()
            yield pane_id
