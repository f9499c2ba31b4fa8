"""The page's Land: only the work that was shown, with steps and a result that outlive a reload."""

import logging
import threading
import time
from dataclasses import dataclass, field, replace

from orchestra.errors import Conflict, OrchestraError
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import REPLY_CHARACTERS, Reply, tool
from orchestra.integrations.tools.tasks import landing
from orchestra.org.authority import Right
from orchestra.queue import goals
from orchestra.workers.git import Repository
from orchestra.workers.git.landing import Branch
from orchestra.workers.integrate.land import CHANGED_SINCE_SHOWN, Request, done_work

_STEP_CHARACTERS = 200


@dataclass
class _Landing:
    """A goal's last landing from the page. The server keeps it, so that a reload loses nothing."""

    asked: Reply
    started_at: float = field(default_factory=time.time)
    thread: int = field(default_factory=threading.get_ident)
    steps: list[str] = field(default_factory=list)
    result: Reply | None = None

    def view(self) -> Reply:
        return views.view(self, ("asked", "started_at", "steps")) | (self.result or {"state": "running"})


_landings: dict[tuple[str, str], _Landing] = {}
_landings_lock = threading.Lock()


def last_landings(call: Call) -> dict[str, Reply]:
    """By goal. Only a person makes them, and only a person sees them."""
    found = list(_landings.items()) if call.caller.is_person else []
    return {goal_id: one.view() for (database_id, goal_id), one in found if database_id == call.database.id}


def is_news(last: Reply, done_stamp: str, goal_state: str) -> bool:
    """A result is outdated by other work, and a refusal or a repair also by a landing from elsewhere."""
    state = last.get("state")
    if state in (None, "repairing") and goal_state == "landed":
        return False
    return state in ("running", "repairing") or last["asked"]["doneStamp"] == done_stamp


def _note_step(record: logging.LogRecord) -> bool:
    """A landing logs what it waits for, which the CLI shows too. Only problems reach the server's log."""
    for one in list(_landings.values()):
        if one.thread == record.thread and one.result is None:
            one.steps.append(record.getMessage()[:_STEP_CHARACTERS])
    return record.levelno > logging.INFO


@tool(None, Right.SPAWN, destructive=True)
def land_reviewed(
    call: Call,
    goal_id: str,
    done_stamp: str,
    into: str | None = None,
    skip: list[str] | None = None,
    repair: bool = False,
    accept_red: bool = False,
    new_branch: bool = False,
) -> Reply:
    """The page's Land. It always tries anew, and waits for the result, which get_goal_outcome also gives.
    `doneStamp` is from there. A refusal's `fixes` are among repair, skip, redo, accept-red and new-branch."""
    # The page's buttons repeat the last request as the person, who may skip an approval.
    call.caller.require_person("Landing from the page")
    request = landing.request_for(call, goal_id, into, None, skip, False, repair, accept_red, False)
    _, tasks = call.database.read(call.goal, request.goal_id)
    if views.done_stamp(tasks) != done_stamp:
        raise Conflict(CHANGED_SINCE_SHOWN)
    request = replace(request, shown=done_work(tasks))
    key = call.database.id, request.goal_id
    with _landings_lock:
        if key in _landings and _landings[key].result is None:
            raise Conflict("The goal is being landed already. Wait for that to end.")
        asked = {"doneStamp": done_stamp, "into": into, "skip": skip, "acceptRed": accept_red}
        asked["newBranch"] = new_branch
        own = _landings[key] = _Landing(asked)
    for name in ("orchestra.landing", "orchestra.checks") if call.services.is_server else ():
        logging.getLogger(name).addFilter(_note_step)
        logging.getLogger(name).setLevel(logging.INFO)
    result: Reply = {"ok": False, "error": "The landing broke off. The server's log says why."}
    try:
        result = _land(call, request, new_branch)
    except (OrchestraError, OSError) as error:
        result["error"] = str(error)
        raise
    finally:
        own.result = result
    return result


def _land(call: Call, request: Request, may_make_branch: bool) -> Reply:
    if request.into is not None and not may_make_branch:
        goal = call.database.read(goals.get, request.goal_id)
        repository = (goal and Repository.find_if_there(goal.directory)) or Repository.find(call.cwd)
        if repository and Branch.look_up(repository, request.into).tip is None:
            refusal = {"ok": False, "code": "not-found", "error": f"There is no branch {request.into}."}
            return {**refusal, "goalId": request.goal_id, "fixes": ["new-branch"]}
    done = landing.run_landing(call, request)
    fixes = {"problem": done.problem or str(done.refusal), "fixes": done.fixes} if done.refusal else {}
    return landing.landing_view(request, done, 100 * REPLY_CHARACTERS) | fixes
