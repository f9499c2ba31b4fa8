"""What only the page asks for. Each reply is bounded, however many tasks there are."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from orchestra.errors import Conflict
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Positive, Reply, tool
from orchestra.integrations.tools.org.mail import message_view
from orchestra.integrations.tools.tasks.queue import StateName
from orchestra.org import inbox, statuses
from orchestra.org.authority import Right
from orchestra.queue import budgets, goals, merge_queue, progress, queries, search
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.workspace import tabs
from orchestra.workspace.panes import Pane

PAGE_TASKS = 50
GRAPH_TASKS = 150
_MESSAGES = 50
_ROW = ("id", "seq", "key", "queue", "goal_id", "state", "waiting", "claimed_by", "attempts", "updated_at")


def _rows(tx: Transaction, tasks: Iterable[Task]) -> list[Reply]:
    def row(task: Task) -> Reply:
        asked = task.spec and (task.spec.approval or task.spec.prompt or task.spec.run)
        return {**views.view(task, _ROW), "title": (task.title or asked or task.payload)[:200]}

    return views.with_progress(map(row, tasks), {}, merge_queue.stages(tx))


@tool(None, Right.READ)
def page_tasks(
    call: Call,
    queue: str | None = None,
    goal_id: str | None = None,
    state: StateName | None = None,
    text: Annotated[str, Field(max_length=200)] = "",
    before: Positive | None = None,
) -> Reply:
    """The newest tasks that match, and how many do. Pass `next` as `before` for older ones."""
    call.caller.require_unscoped("Paging through all tasks")
    wanted = search.Search(queue, goal_id, state and State(state), text)

    def look(tx: Transaction) -> Reply:
        found = search.newest(tx, wanted, before, PAGE_TASKS + 1)
        more = {"next": found[PAGE_TASKS - 1].seq} if found[PAGE_TASKS:] else {}
        return {"tasks": _rows(tx, found[:PAGE_TASKS]), "total": search.count(tx, wanted), **more}

    return call.database.read(look)


@tool(None, Right.READ)
def get_goal_graph(call: Call, goal_id: str) -> Reply:
    """A goal and its tasks with their dependencies. Of a large one, the tasks that matter most now."""

    def look(tx: Transaction) -> Reply:
        found, tasks = call.goal(tx, goal_id)
        goal = goals.get(tx, found)
        shown = sorted(sorted(tasks, key=_urgency)[:GRAPH_TASKS], key=lambda task: task.seq)
        ids = {task.id for task in shown}
        return {
            **(views.view(goal) if goal else {"id": found, "name": found}),
            "paused": found in queries.paused(tx, "goal"),
            "counts": dict(progress.count(tasks)),
            "bill": views.view(budgets.get(tx, f"goal:{found}")),
            "dropped": queries.dropped_count(tx, found),
            "doneStamp": views.done_stamp(tasks),
            "tasks": [
                {**row, "after": [up for up in one.depends_on if up in ids]}
                for one, row in zip(shown, _rows(tx, shown), strict=True)
            ],
        }

    return call.database.read(look)


def _urgency(task: Task) -> tuple[bool, ...]:
    is_ours = task.state.has_failed or task.waiting in (
        Waiting.APPROVAL,
        Waiting.QUESTION,
        Waiting.BASE_FAILING,
    )
    return not is_ours, task.state != State.CLAIMED, task.state == State.DONE, task.waiting is not None


@tool(None, Right.READ)
def get_blocking_budget(call: Call, task_id: str) -> Reply:
    """The budget that a task waits for."""
    call.caller.require_unscoped("Reading a budget")

    def look(tx: Transaction) -> Reply:
        task = call.task(tx, task_id)
        if task.waiting != Waiting.BUDGET:
            raise Conflict(f"Task {task.name} does not wait for a budget.")
        return {"budget": views.view(budgets.get(tx, queries.held_by(tx, task)))}

    return call.database.read(look)


@tool(None, Right.READ)
def list_statuses(call: Call, task_id: str | None = None) -> Reply:
    """What one task, or each pane and running task, has said with set_status. By their ids."""

    def look(tx: Transaction) -> Reply:
        panes = [] if task_id else call.chart(tx).visible(call.caller)
        tasks = (
            [call.task(tx, task_id)] if task_id else [t for t in queries.running(tx) if call.sees(t.queue)]
        )
        return {"panes": _statuses(tx, "pane", panes), "tasks": _statuses(tx, "task", tasks)}

    return call.database.read(look)


def _statuses(tx: Transaction, kind: str, holders: Iterable[Pane | Task]) -> Reply:
    said = ((holder.id, statuses.of_subject(tx, f"{kind}:{holder.id}")) for holder in holders)
    return {holder_id: list(map(views.view, lines)) for holder_id, lines in said if lines}


@tool(None, Right.READ)
def list_mail(call: Call) -> Reply:
    """The newest messages of all inboxes. It acknowledges none."""
    call.caller.require_person("Reading everyone's mail")
    newest = call.database.read(inbox.newest, _MESSAGES)
    return {"messages": [{**message_view(one, 2000), "acked": one.acked} for one in newest]}


@tool(None, Right.WRITE)
def zoom_pane(call: Call, pane_id: str, zoomed: bool = True) -> Reply:
    """Let a pane fill its tab, or share it again."""

    def zoom(tx: Transaction) -> Reply:
        tabs.lock(tx, call.services.site)
        pane = call.pane_to_change(tx, pane_id)
        tab = call.chart(tx).tabs[pane.tab_id]
        tabs.arrange(tx, tab, replace(tab.arrangement, focused=pane.id, zoomed=pane.id if zoomed else None))
        return {"paneId": pane.id, "zoomed": zoomed}

    return call.database.write(zoom)


@tool(None, Right.INPUT)
def resize_pane(call: Call, pane_id: str, cols: Positive, rows: Positive) -> Reply:
    """Change the size of a pane's terminal."""
    call.caller.require_person("Resizing a pane")
    pane = call.database.read(call.pane, pane_id)
    call.launcher.host.resize(pane.id, cols, rows)
    return {"paneId": pane.id, "cols": cols, "rows": rows}


@tool(None, Right.READ)
def read_scrollback(call: Call, pane_id: str, lines: Positive = 2000) -> Reply:
    """The rows above a pane's screen, each as runs of one style."""
    return {"rows": call.launcher.host.read_scrollback(call.database.read(call.pane, pane_id).id, lines)}
