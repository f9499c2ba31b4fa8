"""Showing a file or a diff in a pane."""

from pathlib import Path

from orchestra.errors import InvalidInput, NotFound
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, RequestId, tool
from orchestra.integrations.tools.panes.lifecycle import Label, open_panes
from orchestra.integrations.tools.panes.showing import environment_of, is_watch_only, show_unasked
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workers.panes.display import documents
from orchestra.workers.worker import results
from orchestra.workers.worker.recovery import attempts_root
from orchestra.workspace import panes


@tool("workspace", Right.SPAWN)
def open_document(
    call: Call,
    path: str | None = None,
    task_id: str | None = None,
    format_: documents.Format | None = None,
    label: Label | None = None,
    request_id: RequestId = None,
) -> Reply:
    """Show the person a file (Markdown, a diff, code), or a task's diff, in a new pane beside you."""
    if (path is None) == (task_id is None):
        raise InvalidInput("open_document takes either a path or a taskId.")
    if path is None:
        (text, title), form = _diff(call, task_id), format_ or "diff"
    else:
        file = call.path("path", path)
        text = documents.read(call.home, file, _roots(call))
        title, form = file.name, format_ or documents.format_of(file)
    with call.launcher.exclusively():
        documents.remove_unused(call.home, call.database.read(panes.open_panes, call.services.site))
        new = documents.pane_for(call.home, text, title, form, label)
    reply = open_panes(call, [new], None, None, request_id, lambda opening: {"paneId": opening.panes[0].id})
    pane = call.database.read(panes.get, call.services.site, reply["paneId"])
    if pane and pane.closed_at is None:
        reply |= show_unasked(call.home, pane, environment_of(call), read_only=is_watch_only(call))
    return {**reply, "format": form}


def _diff(call: Call, name: str | None) -> tuple[str, str]:
    task = call.database.read(call.task_with_history, name)
    change = results.change_of(task, None, call.cwd)
    if not (diff := change and change.diff()):
        raise NotFound(f"Task {task.name} has changed nothing, so there is no diff to show.")
    return diff, f"{task.name}.diff"


def _roots(call: Call) -> list[Path] | None:
    """Where a scoped caller's files are. A pane or a task does not widen that by changing its directory."""
    if call.caller.authority.is_everywhere:
        return None
    attempts = attempts_root(call.home, call.database)

    def find(tx: Transaction) -> list[Path]:
        if call.caller.pane_id:
            return [Path(call.pane(tx, None).cwd)]
        if call.caller.task_id:
            task = call.task(tx, None)
            if (tree := attempts / f"{task.id8}-{task.claims}" / "tree").is_dir():
                return [tree.resolve()]
        return [call.cwd]

    return call.database.read(find)
