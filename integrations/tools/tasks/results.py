"""What tasks produced, and what dead workers left."""

from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    MaxChars,
    Natural,
    Positive,
    Reply,
    tool,
)
from orchestra.org.authority import Right
from orchestra.queue import branches, queries
from orchestra.queue.task import State, Task
from orchestra.store.engine import Transaction
from orchestra.workers.checks import clean
from orchestra.workers.worker import recovery, results
from orchestra.workers.worker.recovery import attempts_root


@tool("queue", Right.READ)
def read_task_log(
    call: Call,
    task_id: str | None = None,
    attempt: Positive | None = None,
    since: Natural | None = None,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Read the end of an attempt's output (by default the last attempt), or what follows the byte cursor
    `since`."""
    task = call.database.read(call.task_with_history, task_id)
    chosen = results.pick_attempt(task, attempt)

    def read(limit: int) -> Reply:
        chunk = results.read_attempt_log(chosen, since, limit)
        is_whole = chunk.cursor == chunk.size and (since is not None or chunk.size <= limit)
        return {
            "taskId": task.id,
            "state": task.state,
            "attempt": chosen.number,
            "running": chosen.outcome is None,
            "output": chunk.text,
            **views.view(chunk, ("cursor", "size", "skipped")),
            **({} if is_whole else {"more": "Pass `since`: 0 for the beginning, or `cursor` to go on."}),
        }

    return views.fit_text(read, max_chars)


@tool("queue", Right.READ)
def read_task_diff(
    call: Call,
    task_id: str | None = None,
    goal_id: str | None = None,
    attempt: Positive | None = None,
    paths: list[str] | None = None,
    since: Natural = 0,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Read what a task or a goal changed. For a task that is not done, read its saved work."""
    if task_id and goal_id:
        raise InvalidInput("read_task_diff takes a taskId or a goalId, not both.")
    if goal_id:
        about, changes = _goal_changes(call, goal_id)
    else:
        task = call.database.read(call.task_with_history, task_id)
        about = {"taskId": task.id, **views.view(task, ("commit", "branch"))}
        changes = [change] if (change := results.change_of(task, attempt, call.cwd)) else []
    diff = "".join(change.diff(paths or ()) for change in changes)
    stats = [change.diffstat() for change in changes]
    changed = list(dict.fromkeys(path for stat in stats for path in stat.paths))
    diffstat = {
        "files": len(changed),
        "insertions": sum(stat.insertions for stat in stats),
        "deletions": sum(stat.deletions for stat in stats),
        "paths": views.fitting(changed, max(max_chars // 4, 1000)),
    }

    def read(limit: int) -> Reply:
        cursor = min(since + limit, len(diff))
        more = {"more": "Pass `cursor` as `since`, or name `paths`."} if cursor < len(diff) else {}
        return {**about, "diffstat": diffstat, "diff": diff[since:cursor], "cursor": cursor, **more}

    return views.fit_text(read, max_chars)


def _goal_changes(call: Call, name: str) -> tuple[Reply, list[results.Change]]:
    """One diff, if the goal's branch or a final task contains all the work. Otherwise one for each task."""

    def load(tx: Transaction) -> tuple[str, list[Task]]:
        goal_id, tasks = call.goal(tx, name)
        return goal_id, [queries.with_history(tx, task) for task in tasks if task.state == State.DONE]

    goal_id, done = call.database.read(load)
    branch = call.database.read(branches.get, goal_id)
    if combined := results.combined_change(done, call.cwd, branch):
        return {"goalId": goal_id, "commit": combined.new}, [combined]
    return {"goalId": goal_id}, [
        change for task in done if (change := results.change_of(task, None, call.cwd))
    ]


@tool(None, Right.WRITE)
def collect_garbage(call: Call) -> Reply:
    """Save and clear what dead workers left on this machine, and make missing branches."""
    call.caller.require_unscoped("gc")
    root = attempts_root(call.home, call.database)
    cleared = recovery.clear_dead_attempts(call.database, root, kept_too=True)
    clean.clear_abandoned(call.home)
    return {
        "attempts": [views.view(one) for one in cleared],
        "branches": [views.view(one) for one in recovery.repair_branches(call.database)],
    }
