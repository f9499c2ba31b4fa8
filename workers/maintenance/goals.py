"""What the server does for a goal that nobody watches: adding workers, noticing a fixed base, landing."""

import logging
import threading
import time
from pathlib import Path

from orchestra import config
from orchestra.errors import Forbidden, OrchestraError
from orchestra.locks import try_holding
from orchestra.org.authority import Right
from orchestra.queue import branches, goals, holds, progress, queries
from orchestra.queue.branches import Branch
from orchestra.queue.goals import Goal
from orchestra.store.engine import Transaction
from orchestra.workers.git import Repository
from orchestra.workers.integrate import land
from orchestra.workers.integrate.goal_branch import local_base
from orchestra.workers.panes.control.launch import Launcher
from orchestra.workers.worker import pool

log = logging.getLogger("orchestra.server")

_BASE_SECONDS = 3.0
_HEAD_START = 2.0
# By goal: when its base was last looked at, and where it was.
_seen: dict[tuple[str, str], tuple[float, str | None]] = {}


def advance(launcher: Launcher) -> None:
    """Returns at once. Each landing has a thread of its own, since its check can take long."""
    database = launcher.database
    pool.grow(launcher)
    for branch in database.read(branches.with_red_base):
        if goal := database.read(goals.get, branch.goal_id):
            _go_on_if_base_moved(launcher, goal, branch)
    for branch in database.read(branches.waiting_to_land):
        if pool.had_workers_here(launcher, branch.goal_id) and database.read(_is_due, branch.goal_id):
            threading.Thread(
                target=_land, args=[launcher, branch.goal_id], name="landing", daemon=True
            ).start()


def _go_on_if_base_moved(launcher: Launcher, goal: Goal, branch: Branch) -> None:
    key = launcher.database.id, goal.id
    when, before = _seen.get(key, (0.0, None))
    if time.monotonic() - when < _BASE_SECONDS or not Path(goal.directory).is_dir():
        return
    repository = Repository.find(goal.directory)
    now = local_base(repository, goal) if repository else None
    _seen[key] = time.monotonic(), now
    if now not in (None, before, branch.base):
        launcher.database.write(holds.lift, branches.red_base(goal.id))
        pool.resume_workers(launcher, goal.id)


def _is_due(tx: Transaction, goal_id: str) -> bool:
    branch = branches.require(tx, goal_id)
    if not branch.land_when_done or queries.is_at_work(tx, goal_id):
        return False
    is_settled = progress.measure(tx, queries.of_goal(tx, goal_id), None).settled
    return is_settled and land.how_far(tx, branch) != branch.landing_tried


def _land(launcher: Launcher, goal_id: str) -> None:
    database = launcher.database
    # An `orchestra run` that has just submitted the goal needs a moment to say that it will land it.
    time.sleep(_HEAD_START)
    with try_holding(launcher.home.landing_lock(goal_id)) as is_ours:
        try:
            if is_ours and database.read(_is_due, goal_id) and (opener := pool.opener_of(launcher, goal_id)):
                opener.caller.require(Right.WRITE, "Landing")
                control = config.load(launcher.home).control
                if not (opener.caller.is_person or (control.enabled and control.writes)):
                    raise Forbidden(
                        "An agent asked for it, and control.enabled or control.writes is now false."
                    )
                request = land.Request(goal_id, opener.cwd, opener.env, repair=True)
                if land.land(database, launcher.home, request).is_repairing:
                    pool.resume_workers(launcher, goal_id)
        except (OrchestraError, OSError) as error:
            log.warning("Cannot land %s: %s", goal_id, error)
            database.write(land.give_up, goal_id, str(error))
