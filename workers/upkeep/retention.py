"""One pass over everything that ages. It is safe to end at any moment, and to run beside anything."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Concatenate, ParamSpec

from orchestra.config.upkeep import Keep
from orchestra.errors import OrchestraError
from orchestra.queue import goals
from orchestra.store.engine import Transaction
from orchestra.upkeep import rows, subjects
from orchestra.workers.git import Repository
from orchestra.workers.steering import staffing
from orchestra.workers.steering.launch import Launcher
from orchestra.workers.upkeep import files, panes, refs

P = ParamSpec("P")

# Between two transactions, so that other writers get their turn.
BREATH_SECONDS = 0.02


@dataclass
class Tidied:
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
    _tidied: Tidied = field(default_factory=Tidied, init=False)
    _erased: set[str] = field(default_factory=set, init=False)

    def run(self) -> Tidied:
        """A kind that fails is reported, and does not stop the others."""
        database, home, keep = self.launcher.database, self.launcher.home, self.keep
        kinds: dict[str, Iterable[object]] = {
            "events": self._events(),
            "messages": self._batches(rows.drop_acknowledged_messages, _ms(keep.messages)),
            "requests": self._batches(rows.drop_requests, _ms(keep.requests)),
            "workers": self._batches(rows.drop_lost_workers, _ms(keep.workers)),
            "exitedPanes": panes.close_exited(self.launcher, keep.exited_panes),
            "closedPanes": self._erase_closed_panes(),
            "tokens": self._subjects(),
            "logs": files.drop_logs(database, home, keep.logs, self.awaited),
            "environments": files.drop_environments(database, home, keep.refs, self.awaited),
            "caches": files.drop_caches(home, keep.caches),
            "sockets": files.drop_dead_ends(home),
            "refs": self._refs(),
        }
        for kind, removals in kinds.items():
            with self._reporting(kind):
                for _ in removals:
                    self._tidied.removed[kind] += 1
        return self._tidied

    @contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OrchestraError, OSError) as error:
            self._tidied.problems.append(f"Cannot clear old {what}: {error}")

    def _batches(
        self, drop: Callable[Concatenate[Transaction, P], int], /, *args: P.args, **kwargs: P.kwargs
    ) -> Iterator[object]:
        while True:
            count = self.launcher.database.write(drop, *args, **kwargs)
            yield from range(count)
            if count < rows.BATCH:
                return
            time.sleep(BREATH_SECONDS)

    def _events(self) -> Iterator[object]:
        ages = _ms(self.keep.events), _ms(self.keep.stalled_readers)
        first_kept = self.launcher.database.read(rows.first_event_to_keep, *ages)
        yield from self._batches(rows.drop_events, first_kept, list(self.awaited))

    def _erase_closed_panes(self) -> Iterator[object]:
        launcher = self.launcher
        closed = launcher.database.read(
            subjects.long_closed_panes, launcher.site, _ms(self.keep.closed_panes)
        )
        yield from panes.erase(launcher, closed)
        self._erased.update(closed)

    def _subjects(self) -> Iterator[object]:
        launcher, database = self.launcher, self.launcher.database
        for queue in {goal.queue for goal in database.read(goals.find)}:
            staffing.forget_finished(launcher, queue)
        held = panes.tokens_in_recipes(launcher)
        gone = database.read(subjects.forgotten, launcher.site, self._erased, _ms(self.keep.tokens), held)
        for start in range(0, len(gone), rows.BATCH):
            database.write(subjects.forget, batch := gone[start : start + rows.BATCH])
            yield from batch
            time.sleep(BREATH_SECONDS)

    def _refs(self) -> Iterator[object]:
        database, seen = self.launcher.database, set()
        for place in filter(Path.is_dir, {*database.read(refs.places), *filter(None, [self.cwd])}):
            with self._reporting(f"refs in {place}"):
                if (repository := Repository.find(place)) and repository.common_dir not in seen:
                    seen.add(repository.common_dir)
                    yield from refs.drop(database, repository, self.keep.refs, self.awaited, self.unlanded)


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
