"""The events that a person should hear of, each handed out once, unless it was dealt with meanwhile."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from sqlalchemy import func, select

from orchestra import events
from orchestra.events import Event
from orchestra.queue import progress, queries, questions
from orchestra.queue.explain import explain
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IS_HELD, state_is, tasks
from orchestra.store.schema.queue import events as event_log
from orchestra.store.sql import constant, number, text

Kind = Literal[
    "failed", "approval", "question", "budget", "goal-done", "goal-stopped", "base-red", "not-landed"
]

_EVENTS_AT_ONCE = 200
_LAST_BEFORE = select(func.max(event_log.c.seq)).where(event_log.c.at < number("moment"))
_FIRST_HELD = (
    select(tasks.c.id)
    .where(IS_HELD, state_is("queued"), tasks.c.held_by == text("scope"))
    .order_by(tasks.c.updated_at, tasks.c.seq)
    .limit(constant(1))
)
_LAST_ENDING = select(func.max(event_log.c.seq)).where(
    event_log.c.seq >= number("first"),
    event_log.c.goal == text("goal_id"),
    event_log.c.state.not_in([constant("queued"), constant("claimed")]),
)


@dataclass(frozen=True, slots=True)
class Alert:
    kind: Kind
    event: Event
    message: str
    fix: str | None = None
    task: Task | None = None


def are_due(tx: Transaction, reader: str) -> bool:
    return events.latest(tx) > events.position(tx, reader)


def take(tx: Transaction, reader: str, since: float) -> list[Alert]:
    """Move the reader on, but no further than the next event with alerts.

    A new reader begins at the time `since`.
    """
    tx.lock(f"cursor:{reader}")
    tx.publish_events()
    position = events.position(tx, reader) or max(tx.value(_LAST_BEFORE, moment=round(since * 1000)) or 0, 0)
    news = events.read(tx, position, _EVENTS_AT_ONCE)
    by_id = {task.id: task for task in queries.by_ids(tx, list({e.task_id for e in news if e.task_id}))}
    goal_ending = cache(partial(_goal_ending, tx, position))
    alerts: list[Alert] = []
    for event in news:
        position = event.seq
        if (task := by_id.get(event.task_id or "")) and (kind := need(tx, event, task)):
            why = explain(tx, task)
            alerts.append(Alert(kind, event, f"Task {task.name} needs you. {why.reason}", why.fix, task))
        if event.type == "base-red":
            alerts.append(Alert("base-red", event, f"The base of {event.goal_id} is red. {event.detail}"))
        elif event.type == "not-landed":
            alerts.append(Alert("not-landed", event, f"Goal {event.goal_id} did not land. {event.detail}"))
        ending = goal_ending(event.goal_id) if event.goal_id and task and not task.state.is_live else None
        if ending and ending.event.seq == event.seq:
            alerts.append(ending)
        if alerts:
            break
    events.set_position(tx, reader, position)
    return alerts


def need(tx: Transaction, event: Event, task: Task) -> Kind | None:
    """What the event asks of a person, unless that has been dealt with."""

    def later() -> list[str]:
        return [one.type for one in events.read(tx, event.seq, task_id=task.id)]

    if event.type == "asked":
        return "question" if questions.open_of(tx, task.seq) and "asked" not in later() else None
    kind: Kind
    if task.state in (State.FAILED, State.DEAD) and event.state == task.state and event.type != "rejected":
        kind = "failed"
    elif task.waiting == Waiting.APPROVAL:
        kind = "approval"
    elif task.waiting == Waiting.BUDGET and event.type == "held":
        # One alert for a budget, however many tasks it stops.
        if tx.value(_FIRST_HELD, scope=queries.held_by(tx, task)) != task.id:
            return None
        kind = "budget"
    else:
        return None
    return None if later() else kind


def _goal_ending(tx: Transaction, after: int, goal_id: str) -> Alert | None:
    if queries.is_at_work(tx, goal_id):
        return None
    found = [task for task in queries.of_goal(tx, goal_id) if task.waiting != Waiting.DROPPED]
    if not found or any(task.state.is_live and task.waiting != Waiting.DEPENDENCY_FAILED for task in found):
        return None
    if not (last := tx.value(_LAST_ENDING, first=after + 1, goal_id=goal_id)):
        return None
    (event,) = events.read(tx, last - 1, 1)
    counts = progress.count(found)
    if counts.done == len(found):
        return Alert("goal-done", event, f"Goal {goal_id} is done: {counts.summary}.")
    return Alert("goal-stopped", event, f"Goal {goal_id} has stopped: {counts.summary}.", "orchestra status")
