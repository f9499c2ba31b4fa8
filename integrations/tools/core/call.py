"""What a tool is given: who calls, from where, and the checked ways to reach a task, a queue or a pane."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestra import limits
from orchestra.core import Orchestra
from orchestra.errors import Forbidden, InvalidInput, NotFound
from orchestra.home import Home
from orchestra.integrations.tools.core.definition import Reply
from orchestra.org import requests
from orchestra.org.authority import Caller, outside_scope
from orchestra.queue import creators, names, queries
from orchestra.queue.task import Task
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workspace import holds
from orchestra.workspace.chart import Chart
from orchestra.workspace.panes import Pane, site_of

if TYPE_CHECKING:
    from orchestra.config import Settings
    from orchestra.workers.panes.control.launch import Launcher, Opener
    from orchestra.workers.process.lexer import Lexer

# How soon a wait notices that its caller has gone.
_ATTENTION_SECONDS = 0.5


class Services:
    """What lives as long as the server, or as one command of the CLI."""

    def __init__(self, orchestra: Orchestra, *, is_server: bool = False) -> None:
        self.is_server = is_server
        self.orchestra = orchestra
        # Set by the server while it serves HTTP.
        self.http_port: int | None = None
        self.site = site_of(orchestra.home)
        self.root_token = orchestra.home.root_token()

    @cached_property
    def launcher(self) -> "Launcher":
        from orchestra.workers.panes.control.launch import Launcher

        return Launcher(self.orchestra.database, self.orchestra.home)

    @cached_property
    def lexer(self) -> "Lexer":
        from orchestra.workers.process.lexer import Lexer

        return Lexer()

    def close(self) -> None:
        if "lexer" in vars(self):
            self.lexer.close()
        if "launcher" in vars(self):
            self.launcher.host.close()
        self.orchestra.close()


@dataclass(frozen=True)
class Call:
    services: Services
    tool: str
    caller: Caller
    cwd: Path
    env: Mapping[str, str]
    # Set once nobody waits for the reply any more.
    abandoned: threading.Event
    # The reply is for the manager preset, and will be shortened.
    is_concise: bool = False

    @property
    def database(self) -> Database:
        return self.services.orchestra.database

    @property
    def home(self) -> Home:
        return self.services.orchestra.home

    @property
    def settings(self) -> "Settings":
        from orchestra import config

        return config.load(self.home)

    @property
    def launcher(self) -> "Launcher":
        return self.services.launcher

    @property
    def opener(self) -> "Opener":
        from orchestra.workers.panes.control.launch import Opener

        return Opener(self.caller, self.cwd, self.env)

    def path(self, argument: str, given: str | None, start: Path | None = None) -> Path:
        """A relative one starts at the caller's directory, or at `start`, and never at the server's."""
        checked = limits.check_text(argument, given or "", limits.PATH_BYTES)
        return (start or self.cwd) / os.path.expanduser(checked)

    def queue(self, name: str) -> str:
        self.caller.require_queue(name)
        return name

    def sees(self, queue: str | None) -> bool:
        return self.caller.authority.reaches_queue(queue or "")

    def relatives(self, tx: Transaction) -> set[str] | None:
        """For a sandboxed caller, the ids of the only tasks that it may read."""
        if not self.caller.authority.is_sandboxed:
            return None
        return creators.of(tx, self.caller.task_id) if self.caller.task_id else set()

    def readable(self, tx: Transaction, tasks: Iterable[Task]) -> list[Task]:
        only = self.relatives(tx)
        return [task for task in tasks if self.sees(task.queue) and (only is None or task.id in only)]

    def task(self, tx: Transaction, name: str | None) -> Task:
        """The task named, or the caller's own."""
        task = self.addressee(tx, name)
        if task.id != self.caller.task_id and not self.readable(tx, [task]):
            raise Forbidden(
                f"The task {name} is out of reach: a sandboxed task reads only itself, its ancestors and its "
                "subtasks. Ask your manager for what you need."
            )
        return task

    def task_with_history(self, tx: Transaction, name: str | None) -> Task:
        return queries.with_history(tx, self.task(tx, name))

    def addressee(self, tx: Transaction, name: str | None) -> Task:
        """Like `task`, for a task that the caller only sends something to, and need not be able to read."""
        name = name or self.caller.task_id
        if name is None:
            raise InvalidInput(f"{self.tool} needs a taskId: this caller is not itself a task.")
        try:
            task = names.find_task(tx, name, str(self.cwd))
        except NotFound:
            if self.caller.authority.is_sandboxed:  # The hint would name other tasks.
                raise NotFound(f"There is no task {name!r}. list_tasks shows yours.") from None
            raise
        if not self.sees(task.queue) and task.id != self.caller.task_id:
            raise outside_scope(f"The task {name}")
        return task

    def goal(self, tx: Transaction, name: str) -> tuple[str, list[Task]]:
        """A goal's id and its tasks, which must all be in scope. A sandboxed caller gets its relatives."""
        goal_id = names.require_goal(tx, name, str(self.cwd))
        tasks = queries.of_goal(tx, goal_id)
        if not all(map(self.sees, {task.queue for task in tasks})):
            raise outside_scope(f"The goal {name}")
        return goal_id, self.readable(tx, tasks)

    def chart(self, tx: Transaction) -> Chart:
        return Chart(tx, self.services.site)

    def pane(self, tx: Transaction, name: str | None, *, closed_too: bool = False) -> Pane:
        """The pane with this id or label, or the caller's own."""
        name = name or self.caller.pane_id
        if name is None:
            raise InvalidInput(f"{self.tool} needs a paneId: this caller is not in a pane.")
        return self.chart(tx).find(self.caller, name, closed_too=closed_too)

    def pane_to_change(self, tx: Transaction, name: str | None) -> Pane:
        """As `pane`, but while a person has taken it over, agents can only read it."""
        pane = self.pane(tx, name)
        if not self.caller.is_person and pane.id in holds.live(tx, "manual"):
            raise Forbidden(f"A person has taken over the pane {pane.id}. Wait until they hand it back.")
        return pane

    def once(self, request_id: str | None, create: Callable[[Transaction], Reply]) -> Reply:
        """Run `create`, or return its stored reply if the request is a repeat. Both commit together."""

        def unless_repeated(tx: Transaction) -> Reply:
            if request_id is None:
                return create(tx)
            reply = requests.recall(tx, self.caller.subject, request_id, self.tool)
            if reply is None:
                reply = create(tx)
                requests.remember(tx, self.caller.subject, request_id, self.tool, reply)
            return reply

        return self.database.write(unless_repeated)

    def looks(self, topic: str | None, timeout_ms: int) -> Iterator[None]:
        """Yields at once, then whenever the topic may have changed, and last when the time is up."""
        deadline = time.monotonic() + timeout_ms / 1000
        with self.database.watch(topic) as watch:
            while not self.abandoned.is_set():
                began = time.monotonic()
                yield
                now = time.monotonic()
                if now >= deadline:
                    return
                # On a busy queue, looking takes at most a fifth of the time.
                self.abandoned.wait(min(4 * (now - began), deadline - now))
                watch.wait(min(deadline - time.monotonic(), _ATTENTION_SECONDS))
