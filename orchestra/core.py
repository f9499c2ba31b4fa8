"""`Orchestra`, the library's entry point."""

import os
from typing import Self

from orchestra import events
from orchestra.clock import Clock
from orchestra.home import Home
from orchestra.org.authority import ROOT
from orchestra.plan.redo import redo
from orchestra.queue import approvals, budgets, control, names, queries, questions
from orchestra.queue.explain import Explanation, explain
from orchestra.queue.queue import Queue
from orchestra.queue.receipt import Receipt, receipt_of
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
        return self.database.read(lambda tx: queries.of_goal(tx, _group(tx, name).name))

    def pause(self, goal: str) -> None:
        """Stop new claims of a goal's tasks. Running attempts go on."""
        self.database.write(lambda tx: control.set_paused(tx, _group(tx, goal), True))

    def resume(self, goal: str) -> None:
        self.database.write(lambda tx: control.set_paused(tx, _group(tx, goal), False))

    def purge(self, goal: str) -> int:
        """Delete a goal's finished tasks that no unfinished one needs, and say how many."""
        return self.database.write(lambda tx: control.purge(tx, _group(tx, goal)))

    def why(self, task: str | Task) -> Explanation:
        return self.database.read(lambda tx: explain(tx, _find(tx, task)))

    def cancel(self, task: str | Task) -> Task:
        return self.database.write(lambda tx: control.cancel(tx, _find(tx, task)))

    def retry(self, task: str | Task, feedback: str | None = None) -> Task:
        """Grant a failed, dead or cancelled task new attempts. The next one is told the feedback."""
        return self.database.write(lambda tx: control.retry(tx, _find(tx, task), feedback))

    def retry_all(
        self, *tasks: str | Task, feedback: str | None = None, accept_red: bool = False
    ) -> list[Task]:
        """Retry several tasks, or every failed one of a goal. With `accept_red`, a red base is accepted."""

        def retry(tx: Transaction) -> list[Task]:
            wanted = (task.id if isinstance(task, Task) else task for task in tasks)
            found = [one for name in wanted for one in names.find_retriable(tx, name)]
            return control.retry_many(tx, found, feedback, accept_red)

        return self.database.write(retry)

    def drop(self, task: str | Task) -> list[Task]:
        """Take a task and its descendants out of their goal, and return them. Their work is kept."""
        return self.database.write(lambda tx: control.drop(tx, _find(tx, task)))

    def approve(self, task: str | Task, note: str | None = None) -> Task:
        """Complete an approval task, once its dependencies are done."""
        return self.database.write(lambda tx: approvals.approve(tx, _find(tx, task), note))

    def reject(self, task: str | Task, reason: str | None = None) -> Task:
        """Fail an approval task. `retry` asks again."""
        return self.database.write(lambda tx: approvals.reject(tx, _find(tx, task), reason))

    def answer(self, task: str | Task, text: str) -> Task:
        """Answer the question that a task has asked."""
        return self.database.write(lambda tx: questions.answer(tx, _find(tx, task), text, ROOT))

    def redo(self, task: str | Task, feedback: str) -> Task:
        """Replace a finished task and its descendants with new ones, and return the first."""
        return self.database.write(lambda tx: redo(tx, _find(tx, task), feedback))[0]

    def receipt(self, task: str | Task) -> Receipt:
        return receipt_of(self.task(task))

    def budget(self, scope: str) -> budgets.Budget:
        """The limits and the spend of `task:NAME`, `goal:NAME`, `token:ID`, `queue:NAME` or `day`."""
        return self.database.read(lambda tx: budgets.get(tx, names.find_scope(tx, scope)))

    def set_budget(self, scope: str, *, usd: float | None = None, tokens: int | None = None) -> None:
        """Replace a scope's limits; None is no limit. Those of a queue and of `day` are for each day."""
        limit = budgets.Limit(usd, tokens)
        self.database.write(lambda tx: budgets.set_limit(tx, names.find_scope(tx, scope), limit))

    def events(self, after: int = 0, limit: int = 1000) -> list[events.Event]:
        """Oldest first. Passing the last `seq` seen as `after` never skips one."""
        return self.database.read(events.read, after, limit)


def _group(tx: Transaction, goal: str) -> control.Group:
    """A name means the goal of the current directory first, as it does for the CLI."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        cwd = None
    return control.Group("goal", names.require_goal(tx, goal, cwd))


def _find(tx: Transaction, task: str | Task) -> Task:
    return names.find_task(tx, task.id if isinstance(task, Task) else task)
