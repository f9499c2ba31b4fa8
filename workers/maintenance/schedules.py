"""Ticking schedules, as whoever added them."""

import json
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestra import config
from orchestra.errors import Forbidden, OrchestraError, StoreUnavailable
from orchestra.home import write_private
from orchestra.org import tokens
from orchestra.org.authority import Caller
from orchestra.plan import submit
from orchestra.plan.formats.source import Source
from orchestra.queue import goals, queries
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import NewTask
from orchestra.schedules import store
from orchestra.schedules.store import Schedule
from orchestra.store.engine import Transaction
from orchestra.workers.panes.control.launch import Launcher, Opener
from orchestra.workers.plans import compile_plan, keep_bases
from orchestra.workers.process.environment import inherited
from orchestra.workers.worker import pool

log = logging.getLogger("orchestra.server")

# An environment is written just before its schedule's row, and must not be swept in between.
_ORPHAN_SECONDS = 3600


def draft_of(plan: Path, directory: Path, workers: int) -> submit.CompiledPlan:
    return replace(compile_plan(Source.from_file(plan), directory, workers=workers), fresh=True)


def keep_environment(launcher: Launcher, schedule: Schedule, env: Mapping[str, str]) -> None:
    write_private(_environment_file(launcher, schedule.id), json.dumps(inherited(env, launcher.home)))


def forget_environment(launcher: Launcher, schedule: Schedule) -> None:
    _environment_file(launcher, schedule.id).unlink(missing_ok=True)


def tick(launcher: Launcher) -> list[Schedule]:
    """Serve every schedule that is due, and return those whose tick this call took."""
    ticked = []
    for seen in launcher.database.read(store.wanting_attention, launcher.site):
        taken = _tick(launcher, seen)
        schedule = taken or seen
        if schedule.unstaffed:
            schedule = _start_workers(launcher, schedule)
        if taken:
            ticked.append(schedule)
    _sweep_environments(launcher)
    return ticked


def _tick(launcher: Launcher, seen: Schedule) -> Schedule | None:
    try:
        creator = _creator(launcher, seen)
        draft = None
        if seen.plan:
            draft = draft_of(Path(seen.plan), Path(seen.directory or ""), seen.workers)
            creator.require_queue(launcher.database.read(submit.queue_of, draft))
        taken = launcher.database.write(_enqueue, seen, creator, draft)
        if draft and taken and taken.made:
            made = launcher.database.read(queries.of_goal, taken.made)
            for warning in keep_bases(Path(draft.goal.directory), made):
                log.warning("%s", warning)
        return taken
    except StoreUnavailable:
        raise
    except (OrchestraError, OSError) as error:
        return launcher.database.write(_fail, seen, str(error))


def _creator(launcher: Launcher, schedule: Schedule) -> Caller:
    """Looked up at each tick, so that what stops an agent stops its schedules too."""
    creator = replace(launcher.database.read(tokens.holder, schedule.token_id), subject=schedule.creator)
    if not creator.is_person:
        control = config.load(launcher.home).control
        if not (control.enabled and control.writes):
            raise Forbidden("An agent added it, and control.enabled or control.writes is now false.")
    return creator


def _enqueue(
    tx: Transaction, seen: Schedule, creator: Caller, draft: submit.CompiledPlan | None
) -> Schedule | None:
    schedule = store.take_tick(tx, seen)
    if schedule is None:
        return None
    # Also when skipping: the goal in the way may have lost its workers.
    schedule = replace(schedule, unstaffed=int(schedule.workers > 0))
    if schedule.overlap == "skip" and store.is_still_at_work(tx, schedule):
        return store.record(tx, schedule, "skipped")
    if draft:
        goal = submit.submit(tx, replace(draft, land=bool(schedule.lands)), creator.as_creator).goal
        return store.record(tx, replace(schedule, made=goal.id, queue=goal.queue), "enqueued")
    new = NewTask(schedule.payload or "", title=schedule.name, kind="schedule")
    (task,) = enqueue(tx, schedule.queue, [new], creator.as_creator)
    return store.record(tx, replace(schedule, made=task.id), "enqueued")


def _fail(tx: Transaction, seen: Schedule, error: str) -> Schedule | None:
    schedule = store.take_tick(tx, seen)
    return schedule and store.record(tx, schedule, "failed", error)


def _start_workers(launcher: Launcher, schedule: Schedule) -> Schedule:
    problem = None
    try:
        if goal := launcher.database.read(goals.get, schedule.made or ""):
            env = json.loads(_environment_file(launcher, schedule.id).read_text())
            pool.start(launcher, goal, Opener(_creator(launcher, schedule), Path(goal.directory), env))
    except StoreUnavailable:
        raise
    except (OrchestraError, OSError, json.JSONDecodeError) as error:
        problem = f"The goal {schedule.made} got no workers: {error}"
    return launcher.database.write(store.note_workers, schedule, problem)


def _sweep_environments(launcher: Launcher) -> None:
    """Those of schedules that were removed from another machine."""
    pattern = _environment_file(launcher, "*")
    if files := set(pattern.parent.glob(pattern.name)):
        wanted = {_environment_file(launcher, one.id) for one in launcher.database.read(store.find)}
        for orphan in files - wanted:
            with suppress(FileNotFoundError):
                if orphan.stat().st_mtime < time.time() - _ORPHAN_SECONDS:
                    orphan.unlink()


def _environment_file(launcher: Launcher, schedule_id: str) -> Path:
    return launcher.home.folder("schedules") / f"{launcher.database.id}-{schedule_id}.json"
