"""Controlling tasks: wait, explain, cancel, retry, redo, drop, pause and purge."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from orchestra.errors import Conflict, Forbidden, InvalidInput, OrchestraError, did_you_mean
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    WAIT_MS,
    MaxChars,
    Milliseconds,
    Natural,
    Reply,
    tool,
)
from orchestra.org import statuses
from orchestra.org.authority import Right
from orchestra.plan.redo import redo
from orchestra.queue import control, creators, goals, graph, merge_queue, names, progress, queries
from orchestra.queue.explain import explain
from orchestra.queue.task import State, Task
from orchestra.store.engine import Transaction


@tool("queue", Right.READ)
def wait_tasks(
    call: Call,
    task_ids: list[str] | None = None,
    goal_id: str | None = None,
    until: Literal["all", "any"] = "all",
    after: Natural | None = None,
    timeout_ms: Milliseconds = WAIT_MS,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Wait until all or any of the given tasks, or of a goal's, have ended. It returns early if one fails or
    asks, or none can run; needsYou says what to do. To keep waiting, pass `cursor` as `after`."""
    if (task_ids is None) == (goal_id is None):
        raise InvalidInput("wait_tasks needs either taskIds or goalId.")
    load = call.database.read(_selection, call, task_ids or [], goal_id)
    found, is_over = None, False
    for _ in call.looks(None, timeout_ms):
        found = call.database.read(lambda tx: progress.measure(tx, load(tx), after))
        is_needed = found.has_new_failure or found.has_new_question
        if is_over := found.settled or is_needed or (until == "any" and bool(found.ended)):
            break
    if found is None:
        return {}
    _finish_branches(call, found.ended)
    every_need = [views.need_view(*need) for need in call.database.read(progress.needs, found)]
    needs = views.fitting(every_need, max_chars // 2) or every_need[:1]
    reports = call.database.read(statuses.progress_of_running)
    reports = {task.id: reports[task.id] for task in found.tasks if task.id in reports}
    stages = call.database.read(merge_queue.stages)
    max_chars -= views.size([reports, stages])
    tasks, room = found.tasks, max_chars - views.size(needs)
    if call.is_concise and after is not None:
        changed = call.database.read(progress.changed_since, after)
        tasks = [task for task in tasks if task.id in changed]
    listed = views.concise_list if call.is_concise else partial(views.task_list, brief_if_need_be=True)
    shown, more = listed(tasks, room), {}
    if len(shown) < len(tasks):
        news = {task.id for task in found.ended}
        pressing = sorted(
            tasks, key=lambda t: (not t.state.has_failed, t.state != State.CLAIMED, t.id not in news)
        )
        shown = listed(pressing, room)
        more = {"more": f"{len(tasks) - len(shown)} tasks are left out. Pass a larger maxChars."}
    if call.is_concise:
        reports, stages = ({key[:8]: text for key, text in by_id.items()} for by_id in (reports, stages))
    return {
        "tasks": views.with_progress(shown, reports, stages),
        "counts": dict(found.counts),
        "needsYou": needs,
        "settled": found.settled,
        "cursor": found.cursor,
        "timedOut": not is_over,
        **more,
    }


def _selection(
    tx: Transaction, call: Call, task_names: list[str], goal_name: str | None
) -> Callable[[Transaction], list[Task]]:
    if goal_name is not None:
        goal_id, _ = call.goal(tx, goal_name)
        return lambda tx: call.goal(tx, goal_id)[1]
    ids = [call.task(tx, name or "?").id for name in task_names]
    return lambda tx: queries.by_ids(tx, ids)


def _finish_branches(call: Call, ended: Iterable[Task]) -> None:
    if branched := [task for task in ended if task.branch]:
        from orchestra.workers.worker.recovery import finish_branches

        finish_branches(call.database, call.home, branched)


@tool("queue", Right.READ)
def explain_task(call: Call, task_id: str | None = None) -> Reply:
    """Explain why a task is waiting or has failed, and how to fix that."""

    def look(tx: Transaction) -> Reply:
        task = call.task(tx, task_id)
        found = explain(tx, task)
        blockers = [
            views.view(one, ("id", "key", "state")) for one in found.blocked_by[:20] if call.sees(one.queue)
        ]
        return {**views.need_view(task, found), "blockedBy": views.fitting(blockers, REPLY_CHARACTERS // 2)}

    return call.database.read(look)


@tool("queue", Right.WRITE, destructive=True)
def cancel_task(call: Call, task_id: str) -> Reply:
    """Cancel a queued or running task. Its processes end and its work is saved."""
    task = call.database.write(lambda tx: control.cancel(tx, call.task(tx, task_id)))
    return {"state": task.state, "task": views.task_view(task, 1000)}


@tool("queue", Right.WRITE)
def retry_task(
    call: Call,
    task_id: Annotated[str | list[str], Field(description="A task, a goal, or several")],
    feedback: str | None = None,
    accept_red: bool = False,
) -> Reply:
    """Retry failed, dead or cancelled tasks, which unblocks their dependents. The new attempts get the
    feedback. With `acceptRed`, their goal accepts failures that its base already has."""
    if accept_red and call.caller.task_id:
        raise Forbidden("A task cannot accept a red base. Ask a person or your manager.")

    def named(tx: Transaction, name: str) -> list[Task]:
        found = names.find_retriable(tx, name, str(call.cwd))
        return [call.task(tx, task.id) for task in found]

    def retry(tx: Transaction) -> list[Task]:
        wanted = [task_id] if isinstance(task_id, str) else task_id
        return control.retry_many(
            tx, [task for name in wanted for task in named(tx, name)], feedback, accept_red
        )

    if not task_id:
        raise InvalidInput("retry_task needs a task or a goal.")
    tasks = call.database.write(retry)
    return {
        "state": tasks[0].state,
        "task": views.task_view(tasks[0], 1000),
        "retried": len(tasks),
        **resume_workers(call, dict.fromkeys(task.goal_id for task in tasks)),
    }


@tool("queue", Right.SPAWN)
def redo_task(call: Call, task_id: str, feedback: str) -> Reply:
    """Send your finished task back with feedback. It and its descendants run again."""
    call.caller.require(Right.WRITE, "Sending a task back")

    def send_back(tx: Transaction) -> list[Task]:
        return redo(tx, _own_task(call, tx, task_id), feedback)

    task, *descendants = call.database.write(send_back)
    goal_ids = dict.fromkeys(one.goal_id for one in (task, *descendants))
    return {
        "task": views.task_view(task, 1000),
        "descendants": len(descendants),
        **({"descendantKeys": [one.name for one in descendants[:20]]} if descendants else {}),
        **resume_workers(call, goal_ids, or_as_caller=not call.caller.task_id),
    }


@tool("queue", Right.WRITE, destructive=True)
def drop_task(call: Call, task_id: str) -> Reply:
    """Take your task and its descendants out of their goal, so that they do not land. Their work is kept."""

    def drop(tx: Transaction) -> tuple[list[Task], str | None]:
        task = _own_task(call, tx, task_id)
        # A landing takes a task's branch away.
        has_landed = task.state == State.DONE and task.commit and not task.branch
        said = f"Task {task.name} has landed, and a drop does not take its commit back."
        if has_landed and not call.caller.is_person:
            raise Conflict(f"{said} Add a task that reverts it with submit_plan.")
        return control.drop(tx, task), said if has_landed else None

    tasks, warning = call.database.write(drop)
    from orchestra.workers.integrate.goal_branch import refresh

    problem = refresh(call.database, tasks[0].goal_id or "") or warning
    return {
        "tasks": views.task_list(tasks, REPLY_CHARACTERS, brief_if_need_be=True),
        **({"warning": problem} if problem else {}),
        **resume_workers(call, [tasks[0].goal_id], or_as_caller=not call.caller.task_id),
    }


def _own_task(call: Call, tx: Transaction, name: str) -> Task:
    """A task that the caller may replace or drop, with all that comes after it. A person may take any.

    An approval among its descendants may be anyone's: it then asks again, or goes on holding the work back.
    """
    if not name:
        raise InvalidInput("taskId is empty. Give a task's key or id.")
    task = call.task(tx, name)
    if call.caller.is_person:
        return task
    if task.spec and task.spec.approval:
        raise Forbidden(
            f"The task {task.name} is an approval, which only a person decides. "
            f"Call {call.tool} on the work that it is about."
        )
    for one in queries.by_seqs(tx, [task.seq, *graph.below(tx, [task.seq])]):
        call.queue(one.queue)
        if not ((one.spec and one.spec.approval) or creators.is_own(tx, one, call.caller.subject)):
            which = one.name if one.id == task.id else f"{one.name}, which comes after {task.name}"
            raise Forbidden(
                f"{call.tool} is for tasks that you created, and someone else created {which}. "
                "Ask them with send_message, or add a task of your own with submit_plan."
            )
    return task


@tool("queue", Right.WRITE)
def pause_queue(call: Call, queue: str, paused: bool = True) -> Reply:
    """Stop workers from claiming the tasks of a queue or a goal. Set paused to false to resume."""

    def pause(tx: Transaction) -> control.Group:
        group = _group(call, tx, queue)
        control.set_paused(tx, group, paused)
        return group

    group = call.database.write(pause)
    resumed = [] if paused else call.database.read(goals.of_group, group.kind, group.name)
    named = {"goalId" if group.kind == "goal" else "queue": group.name}
    reply = {**named, "paused": paused, **resume_workers(call, [goal.id for goal in resumed])}
    if group.kind == "queue" and not call.database.read(queries.page, queue, limit=1):
        # Pausing an empty queue is allowed, but warn in case the name is a typo.
        known = [name for name in call.database.read(queries.all_counts) if call.sees(name)]
        known += [goal.name for goal in call.database.read(goals.find) if call.sees(goal.queue)]
        reply["warning"] = f"The queue {queue!r} has no tasks.{did_you_mean(queue, known)}"
    return reply


@tool("queue", Right.WRITE, destructive=True)
def purge_queue(call: Call, queue: str) -> Reply:
    """Delete the finished tasks of a queue or a goal, except those that an unfinished task needs."""

    def purge(tx: Transaction) -> tuple[int, set[str]]:
        group = _group(call, tx, queue)
        return control.purge(tx, group), {goal.queue for goal in goals.of_group(tx, group.kind, group.name)}

    removed, served_queues = call.database.write(purge)
    for name in served_queues:
        from orchestra.workers.worker.pool import forget_finished

        forget_finished(call.launcher, name)
    return {"removed": removed}


def _group(call: Call, tx: Transaction, name: str) -> control.Group:
    group = names.find_group(tx, name, str(call.cwd))
    if group.kind == "goal":
        call.goal(tx, group.name)
    else:
        call.queue(name)
    return group


def resume_workers(call: Call, goal_ids: Iterable[str | None], or_as_caller: bool = False) -> Reply:
    """Start the workers of goals that have work again."""
    worker_panes: dict[str, None] = {}
    for goal_id in filter(None, goal_ids):
        from orchestra.workers.worker import pool

        try:
            panes = pool.resume_workers(call.launcher, goal_id, call.opener if or_as_caller else None)
        except OrchestraError as error:
            # The call itself has taken effect, so it must not read as a failure.
            return {"warning": f"The goal's workers could not be started: {error}"}
        worker_panes |= dict.fromkeys(pane.id for pane in panes)
    return {"paneIds": list(worker_panes)} if worker_panes else {}
