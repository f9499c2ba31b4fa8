"""Landing a goal from Python."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestra.core import Orchestra
from orchestra.errors import OrchestraError
from orchestra.queue import goals, names
from orchestra.queue.task import Task
from orchestra.workers.integrate import land as landing
from orchestra.workers.worker.worker import Worker


class NotLanded(OrchestraError):
    """The branch is as it was. `tasks` are those that conflict, or that break the check."""

    def __init__(self, code: str, message: str, tasks: Sequence[Task]) -> None:
        super().__init__(message)
        self.code, self.tasks = code, tuple(tasks)


@dataclass(frozen=True)
class Landed:
    branch: str
    # Where the branch is now.
    commit: str
    # Those that it lacked, each with the commit that it has there.
    tasks: tuple[Task, ...]
    # Those that are not done, or were held back.
    left_out: tuple[Task, ...]


def land(
    orchestra: Orchestra,
    goal: str,
    *,
    into: str | None = None,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    squash: bool = False,
    repair: bool = False,
    accept_red: bool = False,
    tick: bool = False,
    jobs: int = 3,
) -> Landed:
    """As `orchestra land`. Repairs run in this process, `jobs` at a time."""
    database = orchestra.database
    goal_id = database.read(names.require_goal, goal, os.getcwd())
    request = landing.Request(goal_id, Path.cwd(), os.environ, into, only, skip, squash=squash, repair=repair)
    request = replace(request, accept_red=accept_red, tick=tick)
    while (result := landing.land(database, orchestra.home, request)).is_repairing:
        stored = database.read(goals.get, goal_id)
        assert stored
        Worker(orchestra.queue(stored.queue), count=jobs, cwd=stored.directory).run()
    if result.refusal:
        raise NotLanded(result.refusal.code, str(result.refusal), [task for task, _ in result.culprits])
    left_out = tuple(one.task for one in result.choice.left_out)
    return Landed(
        result.branch,
        result.commit or result.previous,
        tuple(result.new),
        left_out,
    )
