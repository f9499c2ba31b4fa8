"""The library's front door."""

import os
from typing import Self

from orchestra import events
from orchestra.clock import Clock
from orchestra.home import Home
from orchestra.queue import control, names, queries
from orchestra.queue.explain import Explanation, explain
from orchestra.queue.queue import Queue
from orchestra.queue.task import Counts, Task
from orchestra.store.database import LOCK_TIMEOUT, Database, Durability
from orchestra.store.engine import Transaction


class Orchestra:
    """An open database. It needs no daemon, and is safe to share between threads."""

    def __init__(self, database: Database, home: Home) -> None:
        self.database = database
        self.home = home

    @classmethod
    def open(
        cls,
        database: str | os.PathLike[str] | None = None,
        *,
        durability: Durability = "full",
        clock: Clock | None = None,
        lock_timeout: float = LOCK_TIMEOUT,
    ) -> Self:
        """Open a path or a URL, by default the home's database, creating or upgrading its tables.

        Durability "normal" is faster. It survives any crash, but a power cut may undo the last commits.
        """
        home = Home(database=database)
        if home.database.startswith(f"{home.path}{os.sep}"):
            home.folder()
        return cls(Database(home.database, durability, clock, lock_timeout), home)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def queue(self, name: str) -> Queue:
        return Queue(self.database, self.home, name)

    def queues(self) -> dict[str, Counts]:
        return self.database.read(queries.all_counts)

    def task(self, task: str | Task) -> Task:
        """A task with its history, by id, key, `goal/key` or a unique prefix of its id."""
        return self.database.read(lambda tx: queries.with_history(tx, _find(tx, task)))

    def goal(self, name: str) -> list[Task]:
        """The tasks of a goal."""
        return self.database.read(lambda tx: queries.of_goal(tx, names.require_goal(tx, name)))

    def why(self, task: str | Task) -> Explanation:
        return self.database.read(lambda tx: explain(tx, _find(tx, task)))

    def cancel(self, task: str | Task) -> Task:
        return self.database.write(lambda tx: control.cancel(tx, _find(tx, task)))

    def retry(self, task: str | Task, feedback: str | None = None) -> Task:
        """Grant a failed, dead or cancelled task new attempts. The next one is told the feedback."""
        return self.database.write(lambda tx: control.retry(tx, _find(tx, task), feedback))

    def events(self, after: int = 0, limit: int = 1000) -> list[events.Event]:
        """Oldest first. Passing the last `seq` seen as `after` never skips one."""
        return self.database.read(events.read, after, limit)


def _find(tx: Transaction, task: str | Task) -> Task:
    return names.find_task(tx, task.id if isinstance(task, Task) else task)
