"""Landing a goal on a branch."""

import contextlib
import os
import threading
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.errors import Forbidden, InvalidInput, OrchestraError
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    WAIT_MS,
    MaxChars,
    Milliseconds,
    Reply,
    tool,
)
from orchestra.org.authority import Right
from orchestra.queue import branches, goals
from orchestra.queue.goals import Goal
from orchestra.queue.task import Task
from orchestra.workers.git import Repository
from orchestra.workers.integrate.land import Landing, Request, land
from orchestra.workspace.panes import Pane

Keys = list[str] | None

# How long the server keeps a result for the caller to come back. Later, it may no longer be true.
_KEPT_SECONDS = 600.0
# For a goal that was submitted without workers.
_DEFAULT_WORKERS = 3


def advance_goals(services: Services) -> None:
    """The maintenance job that advances goals while nobody is following them."""
    from orchestra.workers.maintenance.goals import advance

    advance(services.launcher)


@tool("queue", Right.SPAWN, destructive=True)
def land_goal(
    call: Call,
    goal_id: str,
    into: Annotated[str | None, Field(description="Default: its base branch")] = None,
    only: Keys = None,
    skip: Keys = None,
    squash: bool = False,
    repair: Annotated[bool, Field(description="Hand conflicts and failures back to the agents")] = False,
    accept_red: bool = False,
    tick: Annotated[bool, Field(description="Mark them done in its list")] = False,
    dry_run: bool = False,
    timeout_ms: Milliseconds = WAIT_MS,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Put a goal's done tasks on the branch, one commit each, once their checks pass together. `only` and
    `skip` take task keys. While `state` is `running`, call again; if `repairing`, wait_tasks first."""
    request = request_for(call, goal_id, into, only, skip, squash, repair, accept_red, dry_run)
    request = replace(request, tick=tick)
    if not call.services.is_server:
        return landing_view(request, run_landing(call, request), max_chars)
    _, tasks = call.database.read(call.goal, request.goal_id)
    key = (call.database.id, call.caller.subject, repr(replace(request, env={})), views.done_stamp(tasks))
    if landing := _in_background(key, call, request, timeout_ms):
        return landing_view(request, landing, max_chars)
    more = "It goes on. Call again with the same arguments."
    return {"goalId": request.goal_id, "state": "running", "more": more}


@tool(None, Right.SPAWN, destructive=True)
def land_goal_with_check(
    call: Call,
    goal_id: str,
    check: str | None = None,
    verify: bool = True,
    into: str | None = None,
    only: Keys = None,
    skip: Keys = None,
    squash: bool = False,
    repair: bool = False,
    accept_red: bool = False,
    tick: bool = False,
    dry_run: bool = False,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """As land_goal, with another check in place of the tasks' own, or without the commit-msg hook."""
    call.caller.require_person("Choosing another check")
    if check is not None and not limits.check_text("The check", check, limits.COMMAND_BYTES).strip():
        raise InvalidInput("The check is empty. Give a command.")
    request = request_for(call, goal_id, into, only, skip, squash, repair, accept_red, dry_run)
    request = replace(request, check=check, verify=verify, tick=tick)
    return landing_view(request, run_landing(call, request), max_chars)


@tool(None, Right.SPAWN, destructive=True)
def land_when_done(call: Call, goal_id: str, on: bool = True) -> Reply:
    """Have the server land a goal once nothing more of it can run."""
    require_may_land(call)
    goal_id, _ = call.database.read(call.goal, goal_id)
    call.database.write(branches.change, goal_id, land_when_done=on, landing_tried=None)
    return {"goalId": goal_id}


def require_may_land(call: Call) -> None:
    if call.caller.task_id:
        raise Forbidden("A task cannot land a goal. Finish the task: a person or its manager lands the work.")
    call.caller.require(Right.WRITE, "Landing")


def request_for(
    call: Call,
    name: str,
    into: str | None,
    only: Keys,
    skip: Keys,
    squash: bool,
    repair: bool,
    accept_red: bool,
    dry_run: bool,
) -> Request:
    require_may_land(call)
    if only == []:
        raise InvalidInput("`only` is empty. Name some tasks, or leave it out to land them all.")
    goal_id, _ = call.database.read(call.goal, name)
    request = Request(goal_id, call.cwd, call.env, into, only or (), skip or (), call.caller.is_person)
    return replace(request, squash=squash, repair=repair, accept_red=accept_red, dry_run=dry_run)


def run_landing(call: Call, request: Request) -> Landing:
    landing = land(call.database, call.home, request)
    goal = call.database.read(goals.get, request.goal_id)
    if landing.is_repairing and goal and not request.dry_run:
        ensure_workers(call, goal)
    return landing


def ensure_workers(call: Call, goal: Goal) -> list[Pane]:
    if not goal.workers:
        call.database.write(goals.change, goal.id, workers=_DEFAULT_WORKERS)
    from orchestra.workers.worker import pool

    return pool.start(call.launcher, replace(goal, workers=goal.workers or _DEFAULT_WORKERS), call.opener)


@dataclass
class _Running:
    result: Future[Landing] = field(default_factory=Future)
    ended: threading.Event = field(default_factory=threading.Event)
    forget_at: float = float("inf")
    left_behind: Hashable = None

    def work(self, call: Call, request: Request) -> None:
        try:
            self.result.set_result(run_landing(call, request))
        except Exception as error:
            self.result.set_exception(error)
        self.left_behind = _repository_state(call, request)
        self.forget_at = time.monotonic() + _KEPT_SECONDS
        self.ended.set()


_running: dict[Hashable, _Running] = {}
_running_lock = threading.Lock()


def _repository_state(call: Call, request: Request) -> Hashable:
    """The target branch and the local edits. If they cannot be read, it equals no other state."""
    with contextlib.suppress(OrchestraError, OSError):
        goal = call.database.read(goals.get, request.goal_id)
        place = goal.directory if goal and os.path.isdir(goal.directory) else request.cwd
        if repository := Repository.find(place):
            branch = request.into or (goal and goal.base_branch) or "HEAD"
            paths = [repository.root / path for _, path in repository.git.status()]
            edits = ((path, os.path.lexists(path) and path.lstat().st_mtime_ns) for path in paths)
            return repository.git.commit_id(branch), repository.current_branch(), *edits
    return object()


def _in_background(key: Hashable, call: Call, request: Request, timeout_ms: int) -> Landing | None:
    """A check can outlast a client's timeout, so a repeated call waits for the landing that is running.

    A result that nobody waited for is given out only while the repository is as that landing left it.
    """
    earlier = _running.get(key)
    if earlier and earlier.ended.is_set() and earlier.left_behind != _repository_state(call, request):
        earlier.forget_at = 0
    with _running_lock:
        for old in [old for old, one in _running.items() if one.forget_at < time.monotonic()]:
            del _running[old]
        if key not in _running:
            _running[key] = _Running()
            threading.Thread(target=_running[key].work, args=(call, request), daemon=True).start()
        running = _running[key]
    deadline = time.monotonic() + timeout_ms / 1000
    while not running.ended.wait(min(deadline - time.monotonic(), 0.5)):
        if call.abandoned.is_set() or time.monotonic() >= deadline:
            return None
    with _running_lock:
        if _running.get(key) is running and not call.abandoned.is_set():
            del _running[key]
    return running.result.result()


def landing_view(request: Request, landing: Landing, max_chars: int) -> Reply:
    room = max(max_chars // 6, 1000)

    def tasks(some: Sequence[Task]) -> list[Reply]:
        return views.fitting((views.view(task, ("id", "key", "commit")) for task in some), room)

    left_out = [
        {**views.view(one.task, ("id", "key", "state")), "reason": one.reason}
        for one in landing.choice.left_out
    ]
    reply = {
        "goalId": request.goal_id,
        **views.view(landing, ("branch", "previous", "commit", "output", "warnings")),
        **{name: str(path) for name, path in views.view(landing, ("checkout", "log")).items()},
        "notLanded": views.fitting(left_out, room),
    }
    if landing.culprits:
        found = (
            {**views.view(task, ("id", "key")), "paths": list(why.paths)} for task, why in landing.culprits
        )
        reply["culprits"] = views.fitting(found, room)
    if landing.is_repairing:
        more = "Its workers have to finish first. Call wait_tasks, and then this again."
        return {"state": "repairing", **reply, "more": more}
    if refusal := landing.refusal:
        paths = {"paths": views.fitting(refusal.paths, room)} if refusal.paths else {}
        return {"ok": False, "code": refusal.code, "error": f"Nothing landed. {refusal}", **paths, **reply}
    reply |= {"tasks": tasks(landing.new), "alreadyLanded": tasks(landing.already)}
    if landing.ticked:
        reply["ticked"] = views.fitting(landing.ticked, room)
    shown = sum(len(reply[name]) for name in ("tasks", "alreadyLanded", "notLanded"))
    if cut := len(landing.new) + len(landing.already) + len(left_out) - shown:
        reply["more"] = f"{cut} tasks are not listed."
    if not landing.new:
        return {"state": "up-to-date", **reply}
    return {
        "state": "would-land" if request.dry_run else "landed",
        "verified": bool(landing.passed) and not landing.accepted_red,
        **({"acceptedRed": views.fitting(landing.accepted_red, room)} if landing.accepted_red else {}),
        "checks": views.fitting(landing.passed, room),
        "diffstat": views.view(landing.diffstat, ("files", "insertions", "deletions")),
        **reply,
    }
