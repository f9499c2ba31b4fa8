"""What only the page asks for. Reviews and diffs have files of their own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from orchestra.errors import Conflict
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Positive, Reply, tool
from orchestra.integrations.tools.org.chart import get_org_chart
from orchestra.integrations.tools.org.mail import message_view
from orchestra.integrations.tools.tasks.queue import StateName
from orchestra.org import inbox, statuses
from orchestra.org.authority import ROOT, Right, id_in
from orchestra.queue import budgets, goals, merge_queue, progress, queries, search, versions
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.workspace import tabs
from orchestra.workspace.chart import Chart, address
from orchestra.workspace.panes import Pane

PAGE_TASKS = 50
_MESSAGES = 50
_ROW = ("id", "seq", "key", "queue", "goal_id", "state", "waiting", "claimed_by", "attempts", "updated_at")


def task_rows(tx: Transaction, tasks: Sequence[Task]) -> list[Reply]:
    replaced = versions.replaced_among(tx, [task.seq for task in tasks])

    def row(task: Task) -> Reply:
        marks = {"replaced": True} if task.seq in replaced else cautions(task)
        return {**views.view(task, _ROW), "title": _title(task), **marks}

    return views.with_progress(map(row, tasks), {}, merge_queue.stages(tx))


def cautions(task: Task) -> Reply:
    """What to know before sending a task back."""
    marks = {
        "landed": task.state == State.DONE and task.commit and not task.branch,
        "isCommand": task.spec and task.spec.run,
    }
    return {name: True for name, is_set in marks.items() if is_set}


def _title(task: Task) -> str:
    asked = task.spec and (task.spec.approval or task.spec.prompt or task.spec.run)
    return (task.title or asked or task.payload)[:200]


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
        return {"tasks": task_rows(tx, found[:PAGE_TASKS]), "total": search.count(tx, wanted), **more}

    return call.database.read(look)


@tool(None, Right.READ)
def get_goal_graph(call: Call, goal_id: str) -> Reply:
    """A goal and all its tasks, with their dependencies."""

    def look(tx: Transaction) -> Reply:
        found, tasks = call.goal(tx, goal_id)
        goal = goals.get(tx, found)
        ids = {task.id for task in tasks}
        return {
            **(views.view(goal) if goal else {"id": found, "name": found}),
            "paused": found in queries.paused(tx, "goal"),
            "counts": dict(progress.count(tasks)),
            "bill": views.view(budgets.get(tx, f"goal:{found}")),
            "dropped": queries.dropped_count(tx, found),
            "doneStamp": views.done_stamp(tasks),
            "tasks": [
                {**row, "after": [up for up in one.depends_on if up in ids]}
                for one, row in zip(tasks, task_rows(tx, tasks), strict=True)
            ],
        }

    return call.database.read(look)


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

    def look(tx: Transaction) -> Reply:
        newest, chart = inbox.newest(tx, _MESSAGES), call.chart(tx)
        subjects = {subject for one in newest for subject in (one.sender, one.recipient)}
        return {
            "messages": [{**message_view(one, 2000), "acked": one.acked} for one in newest],
            "names": {address(subject): _name(tx, chart, subject) for subject in subjects},
        }

    return call.database.read(look)


@tool(None, Right.READ)
def get_whole_chart(call: Call) -> Reply:
    """As get_org_chart, with those above the open panes that are none themselves: closed panes, tasks and
    clients."""
    call.caller.require_person("Reading the whole chart")
    members = get_org_chart(call, max_chars=2**31)["members"]

    def look(tx: Transaction) -> list[Reply]:
        chart = call.chart(tx)
        found: dict[str, Reply | None] = dict.fromkeys(pane.subject for pane in chart.open_panes)
        for subject in list(found):
            while (above := chart.parent(subject)) and above not in found:
                parent, subject = chart.parent(above), above
                found[above] = {
                    "address": address(above),
                    "label": _name(tx, chart, above),
                    "closed": id_in(above, "pane") is not None,
                    **({"parent": address(parent)} if parent else {}),
                }
        return [one for one in found.values() if one]

    return {"members": members, "others": call.database.read(look)}


def _name(tx: Transaction, chart: Chart, subject: str) -> str:
    if pane_id := id_in(subject, "pane"):
        return pane.label if (pane := chart.pane(pane_id)) else "A closed pane"
    if task_id := id_in(subject, "task"):
        return f"Task {next((task.name for task in queries.by_ids(tx, [task_id])), task_id[:8])}"
    return "You" if subject == ROOT else id_in(subject, "bridge") or subject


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
    """The rows above a pane's screen, each as runs of one style, and its `screen` at the same moment.
    `wrapped` numbers the rows of both whose line goes on in the next."""
    return vars(call.launcher.host.read_scrollback(call.database.read(call.pane, pane_id).id, lines))
