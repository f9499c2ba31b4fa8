"""The overviews that the CLI prints."""

from orchestra import events
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Milliseconds, Natural, Positive, Reply, tool
from orchestra.integrations.tools.tasks.queue import StateName
from orchestra.org import statuses
from orchestra.org.authority import Right
from orchestra.queue import (
    branches,
    budgets,
    goal_states,
    goals,
    low_disks,
    merge_queue,
    names,
    progress,
    queries,
    questions,
    worker_registry,
)
from orchestra.queue.explain import Explanation
from orchestra.queue.task import State, Task
from orchestra.store.engine import Transaction
from orchestra.workers import notify


@tool(None, Right.READ)
def get_status(call: Call, most: Positive = 20) -> Reply:
    """What needs a person, and the queues, goals, running tasks and workers. It lists at most `most` goals,
    questions, approvals and failures. `goalsLeftOut` and `needsLeftOut` count the rest."""

    def look(tx: Transaction) -> Reply:
        paused_queues, paused_goals = queries.paused(tx, "queue"), queries.paused(tx, "goal")
        goal_counts = queries.goal_counts(tx)
        needs = progress.needs_a_person(tx, most)
        readable = {task.id for task in call.readable(tx, (task for task, _ in needs))}
        shown = [goal for goal in goals.find(tx) if goal.id in goal_counts and call.sees(goal.queue)]
        if call.caller.authority.is_sandboxed:
            shown = [goal for goal in shown if goal.id == call.task(tx, None).goal_id]
        shown, older = shown[:most], shown[most:]
        states = goal_states.of(tx, {goal.id: goal_counts[goal.id] for goal in shown})
        bills = budgets.read(tx, [f"goal:{goal.id}" for goal in shown])
        running = [views.task_view(task, 200) for task in call.readable(tx, queries.running(tx))]
        workers = [entry for entry in worker_registry.entries(tx) if call.sees(entry.queue)]
        for task in running:
            if pane_id := views.pane_running(workers, task["queue"], task.get("claimedBy")):
                task["paneId"] = pane_id
        shortages = low_disks.reasons(tx)
        unlanded = queries.with_unlanded_work(tx, [goal.id for goal in shown])
        failing = notify.failures(tx, call.home)
        return {
            "now": tx.now(),
            "needsYou": [need_details(task, why) for task, why in needs if task.id in readable],
            "needsLeftOut": _needs_left_out(call, tx, most) if len(needs) >= most else 0,
            "goalsLeftOut": len(older),
            "queues": [
                {"queue": name, "counts": dict(counts), "paused": name in paused_queues}
                for name, counts in queries.all_counts(tx).items()
                if call.sees(name)
            ],
            "goals": [
                {
                    **views.view(goal),
                    "state": states[goal.id],
                    "counts": dict(goal_counts[goal.id]),
                    "dropped": goal_counts[goal.id].cancelled and queries.dropped_count(tx, goal.id),
                    "paused": goal.id in paused_goals,
                    "bill": views.view(bill),
                    "canLand": goal.id in unlanded,
                    **_landing_view(branches.get(tx, goal.id)),
                }
                for goal, bill in zip(shown, bills, strict=True)
            ],
            "running": views.with_progress(running, statuses.progress_of_running(tx), merge_queue.stages(tx)),
            "workers": [views.view(entry) for entry in workers],
            "lowDisks": sorted({shortages[one.id] for one in workers if one.alive and one.id in shortages}),
            **({"failingAlerts": views.view(failing)} if failing else {}),
            "statuses": [
                {"paneId": pane.id, "label": pane.label, **views.view(status)}
                for pane in call.chart(tx).visible(call.caller)
                for status in statuses.of_subject(tx, pane.subject)
            ],
        }

    return call.database.read(look)


def need_details(task: Task, why: Explanation) -> Reply:
    """With the fix as data, and with what tells the task from another goal's of the same key."""
    remedy = {"remedy": views.view(why.remedy)} if why.remedy else {}
    place = views.view(task, ("queue", "goal_id"))
    return {**views.need_view(task, why), **place, "title": task.title[:200], **remedy}


def _needs_left_out(call: Call, tx: Transaction, most: int) -> int:
    if not call.caller.authority.is_everywhere:  # The count would tell of other queues.
        return 0
    return sum(max(n - most, 0) for n in (len(questions.all_open(tx)), *queries.approvals_and_failures(tx)))


def _landing_view(branch: branches.Branch | None) -> Reply:
    return views.view(branch, ("land_when_done", "landing_error")) if branch else {}


@tool(None, Right.READ)
def browse_tasks(
    call: Call, name: str | None = None, state: StateName | None = None, after: Natural = 0
) -> Reply:
    """Every task of a queue, of a goal, or of all queues, in the shape of list_tasks."""

    def look(tx: Transaction) -> Reply:
        group = None if name is None else names.find_group(tx, name, str(call.cwd))
        if group and group.kind == "goal":
            counts = [progress.count(tasks := call.goal(tx, group.name)[1])]
        elif (relatives := call.relatives(tx)) is not None:
            found = call.readable(tx, queries.by_ids(tx, list(relatives)))
            queue = name and call.queue(name)
            counts = [progress.count(tasks := [task for task in found if queue in (None, task.queue)])]
        else:
            tasks = call.readable(tx, queries.page(tx, name and call.queue(name), state, after))
            by_queue = queries.all_counts(tx).items()
            counts = [count for one, count in by_queue if name in (None, one) and call.sees(one)]
        shown = [views.task_view(task) for task in tasks if task.seq > after and state in (None, task.state)]
        latest = shown[-1]["seq"] if shown else after
        total = {one.value: sum(count[one] for count in counts) for one in State}
        return {"queue": name, "tasks": shown, "counts": total, "latestSeq": latest}

    return call.database.read(look)


@tool(None, Right.READ)
def list_events(
    call: Call,
    after: Natural = 0,
    queue: str | None = None,
    goal_id: str | None = None,
    task_id: str | None = None,
    wait_ms: Milliseconds = 0,
) -> Reply:
    """The next events after a cursor, waiting up to waitMs for one."""
    goal = goal_id and call.database.read(names.require_goal, goal_id, str(call.cwd))
    task = task_id and call.database.read(call.task, task_id).id
    found: list[events.Event] = []
    for _ in call.looks(None, wait_ms):
        if found := call.database.read(events.read, after, queue=queue, goal=goal, task_id=task):
            break
    shown = [views.view(event) for event in found if call.sees(event.queue)]
    return {"events": shown, "cursor": found[-1].seq if found else after}
