"""Telling a manager when a task of its own fails for good, or its goal ends."""

from sqlalchemy import select

from orchestra import events
from orchestra.org import alerts, inbox
from orchestra.org.authority import ROOT
from orchestra.queue import progress, queries
from orchestra.queue.explain import explain
from orchestra.queue.task import State, Task
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import events as event_log
from orchestra.store.schema.queue import state_is, tasks
from orchestra.store.sql import constant, number

READER = "notices"

# A person has `status`, and a program its own code. Only agents get mail.
_ENDED = (
    select(tasks.c.id, tasks.c.goal, tasks.c.creator, tasks.c.state)
    .join(event_log, event_log.c.task_id == tasks.c.id)
    .where(event_log.c.seq > number("after"), event_log.c.seq <= number("up_to"))
    .where(
        event_log.c.state == tasks.c.state, ~state_is("queued", "claimed"), tasks.c.creator != constant(ROOT)
    )
    .order_by(event_log.c.seq)
)


def deliver_due(database: Database) -> None:
    if database.read(alerts.are_due, READER):
        database.write(_deliver)


def _deliver(tx: Transaction) -> None:
    """The mail commits with the cursor, so each notice is sent once, whatever crashes."""
    after, up_to = events.advance(tx, READER)
    ended = tx.rows(_ENDED, after=after, up_to=up_to)
    failed = [task_id for task_id, _, _, state in ended if state in (State.FAILED, State.DEAD)]
    for task in queries.by_ids(tx, failed):
        body = f"Task {_called(task)} needs you. {explain(tx, task).reason} See read_task_log and retry_task."
        inbox.notify(tx, task.creator or ROOT, body, f"task:{task.id}:{task.claims}")
    for goal_id in dict.fromkeys(goal for _, goal, _, _ in ended if goal):
        if not queries.is_at_work(tx, goal_id):
            _report_goal(tx, goal_id)


def _report_goal(tx: Transaction, goal_id: str) -> None:
    found = progress.measure(tx, queries.of_goal(tx, goal_id), None)
    if not (found.tasks and found.settled):
        return
    verb = "is done" if found.counts.done == len(found.tasks) else "has stopped"
    moment = max(task.updated_at for task in found.tasks), sum(task.claims for task in found.tasks)
    for manager in {task.creator or ROOT for task in found.tasks} - {ROOT}:
        inbox.notify(
            tx, manager, f"Goal {goal_id} {verb}: {found.counts.summary}.", f"goal:{goal_id}:{moment}"
        )


def _called(task: Task) -> str:
    return f"{task.key} ({task.id})" if task.key else task.id
