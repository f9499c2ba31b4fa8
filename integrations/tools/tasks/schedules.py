"""Adding, listing, removing and ticking schedules."""

import secrets
from dataclasses import asdict, replace
from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.errors import Forbidden, InvalidInput, NotFound, did_you_mean
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    MaxChars,
    Milliseconds,
    Reply,
    RequestId,
    json_name,
    tool,
)
from orchestra.org.authority import Right
from orchestra.plan import submit
from orchestra.schedules import store
from orchestra.schedules.store import Overlap, Schedule
from orchestra.schedules.timing import choose_timing
from orchestra.store.engine import Transaction
from orchestra.workers.maintenance import schedules
from orchestra.workers.plans import check_agents, check_landing, is_under_dollar_limit
from orchestra.workers.process.daemon import SERVER

_LONGEST_TEXT = 1000
_SHOWN = (
    *("name", "cron", "every_ms", "overlap", "queue", "payload", "plan", "workers", "creator"),
    *("next_at", "last_at", "last_outcome", "last_error"),
)


def tick_schedules(services: Services) -> None:
    """The maintenance job that runs the schedules that are due."""
    schedules.tick(services.launcher)


@tool("queue", Right.WRITE)
def add_schedule(
    call: Call,
    name: str,
    cron: Annotated[str | None, Field(description="Five fields, or @daily and the like")] = None,
    tz: str | None = None,
    every_ms: Milliseconds | None = None,
    plan: Annotated[str | None, Field(description="A plan's file, read again at each tick")] = None,
    cwd: str | None = None,
    workers: Annotated[int, Field(ge=0, le=64, description="For each goal of the plan")] = 3,
    land: Annotated[bool, Field(description="Land each goal when it is done")] = False,
    queue: str | None = None,
    payload: str | None = None,
    overlap: Overlap = "skip",
    request_id: RequestId = None,
) -> Reply:
    """At each tick of `cron` or `everyMs`, run `plan` as a new goal, or enqueue `payload` in `queue`.
    Missed ticks run once. A tick is skipped while the last one's work is unfinished."""
    if call.caller.task_id:
        raise Forbidden("A schedule would outlive this task, so a task cannot add one. Ask your manager.")
    if (plan is None) == (queue is None) or (plan is not None and payload is not None):
        raise InvalidInput("A schedule needs either a plan, or a queue and a payload.")
    if land and not (plan and workers):
        raise InvalidInput("A schedule can land only the goals of a plan that it starts workers for.")
    schedule = Schedule(
        lands=int(land),
        id=secrets.token_hex(8),
        name=limits.check_name("A schedule's name", name),
        **asdict(choose_timing(cron, tz, every_ms, call.env)),
        overlap=overlap,
        queue=queue or "",
        creator=call.caller.subject,
        token_id=call.caller.token_id,
    )
    warnings: list[str] = []
    if plan is None:
        text = limits.check_text("The payload", payload or "", limits.PAYLOAD_BYTES)
        schedule = replace(schedule, payload=text)
    else:
        schedule, warnings = _with_plan(call, schedule, plan, cwd, workers)
    call.queue(limits.check_name("A queue's name", schedule.queue))
    if schedule.workers:
        schedules.keep_environment(call.launcher, schedule, call.env)
    try:
        reply = call.once(request_id, lambda tx: {"schedule": _view(store.add(tx, schedule))})
    finally:
        stored = call.database.read(store.named, name)
        if not stored or stored.id != schedule.id:
            schedules.forget_environment(call.launcher, schedule)
    if not call.services.is_server:
        SERVER.connect(call.home).close()
    return reply | ({"warning": " ".join(warnings)} if warnings else {})


def _with_plan(
    call: Call, schedule: Schedule, plan: str, cwd: str | None, workers: int
) -> tuple[Schedule, list[str]]:
    """Check the plan now, while someone is there to fix it and to read the warnings."""
    call.caller.require(Right.SPAWN, "Scheduling a plan")
    directory = call.path("cwd", cwd).resolve()
    path = call.path("plan", plan, directory)
    compiled = schedules.draft_of(path, directory, workers)
    warnings = check_landing(compiled, call.env) if schedule.lands else []
    planned = replace(
        schedule,
        queue=call.database.read(submit.queue_of, compiled),
        plan=str(path),
        directory=str(directory),
        site=call.services.site,
        workers=workers,
    )
    is_limited = call.database.read(is_under_dollar_limit, compiled, call.caller.as_creator)
    return planned, warnings + check_agents(compiled, call.settings, call.env, is_limited)


@tool("queue", Right.READ)
def list_schedules(call: Call, after: str = "", max_chars: MaxChars = REPLY_CHARACTERS) -> Reply:
    """List the schedules, with when each runs next and the result of its last run."""
    found = sorted(call.database.read(store.find), key=lambda one: one.name)
    visible = [_view(one) for one in found if call.sees(one.queue) and one.name > after]
    shown = views.fitting(visible, max_chars)
    more = {"more": "Pass the last schedule's name as `after`."} if len(shown) < len(visible) else {}
    return {"schedules": shown, **more}


@tool("queue", Right.WRITE, destructive=True)
def remove_schedule(call: Call, name: str) -> Reply:
    """Remove a schedule. What it has enqueued stays."""

    def remove(tx: Transaction) -> Schedule:
        visible = {one.name: one for one in store.find(tx) if call.sees(one.queue)}
        if name not in visible:
            hint = did_you_mean(name, visible) or " `orchestra schedule list` shows them."
            raise NotFound(f"There is no schedule {name!r}.{hint}")
        store.remove(tx, visible[name])
        return visible[name]

    schedules.forget_environment(call.launcher, call.database.write(remove))
    return {"name": name}


@tool(None, Right.WRITE)
def run_due_schedules(call: Call) -> Reply:
    """Run the schedules that are due, as the server does every second."""
    call.caller.require_unscoped("Ticking the schedules")
    return {"schedules": [_view(one) for one in schedules.tick(call.launcher)]}


def _view(schedule: Schedule) -> Reply:
    shown = {json_name(name): getattr(schedule, name) for name in _SHOWN}
    shown |= {
        "tz": schedule.zone,
        "land": bool(schedule.lands) or None,
        "cwd": schedule.directory,
        "workers": schedule.workers if schedule.plan else None,
        "lastGoalId" if schedule.plan else "lastTaskId": schedule.made,
    }
    for name in ("payload", "lastError"):
        if len(shown[name] or "") > _LONGEST_TEXT:
            shown[name] = shown[name][:_LONGEST_TEXT] + "…"
    return {name: value for name, value in shown.items() if value is not None}
