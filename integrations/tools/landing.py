"""Landing a goal on a branch."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from orchestra import events, limits
from orchestra.errors import Forbidden, InvalidInput
from orchestra.integrations.tools import views
from orchestra.integrations.tools.call import Call
from orchestra.integrations.tools.definition import (
    REPLY_CHARACTERS,
    WAIT_MS,
    MaxChars,
    Milliseconds,
    Reply,
    tool,
)
from orchestra.org.authority import Right
from orchestra.queue import goals, queries
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.workers.landing.choice import choose
from orchestra.workers.landing.delivery import Landing, Request, land

Keys = list[str] | None

# How long the server keeps a result for the caller to come back. Later, it may no longer be true.
_KEPT_SECONDS = 600.0


@tool("queue", Right.SPAWN, destructive=True)
def land_goal(
    call: Call,
    goal_id: str,
    into: Annotated[str | None, Field(description="Default: its base branch")] = None,
    only: Keys = None,
    skip: Keys = None,
    dry_run: bool = False,
    timeout_ms: Milliseconds = WAIT_MS,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Merge a goal's done tasks, run their checks on the result, and only then fast-forward the branch.
    `only` and `skip` take task keys. While `state` is `running`, call again."""
    goal_id, request = _request(call, goal_id, into, only, skip, dry_run)
    if not call.services.is_server:
        return _reply(goal_id, request, _land(call, goal_id, request), max_chars)
    key = (call.database.id, goal_id, into, dry_run, tuple(task.id for task in request.choice.chosen))
    if landing := _in_background(key, lambda: _land(call, goal_id, request), call, timeout_ms):
        return _reply(goal_id, request, landing, max_chars)
    return {"goalId": goal_id, "state": "running", "more": "It goes on. Call again with the same arguments."}


@tool(None, Right.SPAWN, destructive=True)
def land_goal_with_check(
    call: Call,
    goal_id: str,
    check: str,
    into: str | None = None,
    only: Keys = None,
    skip: Keys = None,
    dry_run: bool = False,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """As land_goal, with another check in place of the tasks' own."""
    call.caller.require_person("Choosing another check")
    if not limits.check_text("The check", check, limits.COMMAND_BYTES).strip():
        raise InvalidInput("The check is empty. Give a command.")
    goal_id, request = _request(call, goal_id, into, only, skip, dry_run)
    return _reply(goal_id, request, _land(call, goal_id, replace(request, check=check)), max_chars)


def _request(
    call: Call, name: str, into: str | None, only: Keys, skip: Keys, dry_run: bool
) -> tuple[str, Request]:
    if call.caller.task_id:
        raise Forbidden("A task cannot land a goal. Finish the task: a person or its manager lands the work.")
    call.caller.require(Right.WRITE, "Landing")
    if only == []:
        raise InvalidInput("`only` is empty. Name some tasks, or leave it out to land them all.")

    def read(tx: Transaction) -> tuple[str, Request]:
        goal_id, tasks = call.goal(tx, name)
        goal = goals.get(tx, goal_id)
        choice = choose(tasks, only or (), skip or (), call.caller.is_person)
        choice = replace(choice, chosen=[queries.with_history(tx, task) for task in choice.chosen])
        called = goal.name if goal else goal_id
        return goal_id, Request(called, goal, choice, call.cwd, call.env, into, dry_run=dry_run)

    return call.database.read(read)


def _land(call: Call, goal_id: str, request: Request) -> Landing:
    landing = land(call.home, request)
    if landing.new and not (landing.refusal or request.dry_run):
        queue, detail = landing.new[0].queue, f"{landing.commit} on {landing.branch}"
        call.database.write(events.log, "landed", queue=queue, goal=goal_id, detail=detail)
    return landing


@dataclass
class _Running:
    result: Future[Landing] = field(default_factory=Future)
    ended: threading.Event = field(default_factory=threading.Event)
    forget_at: float = float("inf")

    def work(self, deliver: Callable[[], Landing]) -> None:
        try:
            self.result.set_result(deliver())
        except Exception as error:
            self.result.set_exception(error)
        self.forget_at = time.monotonic() + _KEPT_SECONDS
        self.ended.set()


_running: dict[Hashable, _Running] = {}
_running_lock = threading.Lock()


def _in_background(
    key: Hashable, deliver: Callable[[], Landing], call: Call, timeout_ms: int
) -> Landing | None:
    """A check can outlast a client's patience, so a repeated call joins the landing that it began."""
    with _running_lock:
        for old in [old for old, one in _running.items() if one.forget_at < time.monotonic()]:
            del _running[old]
        if key not in _running:
            _running[key] = _Running()
            threading.Thread(target=_running[key].work, args=(deliver,), daemon=True).start()
        running = _running[key]
    deadline = time.monotonic() + timeout_ms / 1000
    while not running.ended.wait(min(deadline - time.monotonic(), 0.5)):
        if call.abandoned.is_set() or time.monotonic() >= deadline:
            return None
    with _running_lock:
        if _running.get(key) is running and not call.abandoned.is_set():
            del _running[key]
    return running.result.result()


def _reply(goal_id: str, request: Request, landing: Landing, max_chars: int) -> Reply:
    room = max(max_chars // 6, 1000)

    def tasks(some: Sequence[Task]) -> list[Reply]:
        return views.fitting((views.view(task, ("id", "key", "commit")) for task in some), room)

    left_out = [
        {**views.view(one.task, ("id", "key", "state")), "reason": one.reason}
        for one in request.choice.left_out
    ]
    reply = {
        "goalId": goal_id,
        **views.view(landing, ("branch", "previous", "commit", "output", "warnings")),
        **{name: str(path) for name, path in views.view(landing, ("checkout", "log")).items()},
        "notLanded": views.fitting(left_out, room),
    }
    if refusal := landing.refusal:
        paths = {"paths": views.fitting(refusal.paths, room)} if refusal.paths else {}
        return {"ok": False, "code": refusal.code, "error": f"Nothing landed. {refusal}", **paths, **reply}
    reply |= {"tasks": tasks(landing.new), "alreadyLanded": tasks(landing.already)}
    shown = sum(len(reply[name]) for name in ("tasks", "alreadyLanded", "notLanded"))
    if cut := len(landing.new) + len(landing.already) + len(left_out) - shown:
        reply["more"] = f"{cut} tasks are not listed."
    if not landing.new:
        return {"state": "up-to-date", **reply}
    return {
        "state": "would-land" if request.dry_run else "landed",
        "verified": bool(landing.passed),
        "checks": views.fitting(landing.passed, room),
        "diffstat": views.view(landing.diffstat, ("files", "insertions", "deletions")),
        **reply,
    }
