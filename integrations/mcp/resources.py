"""Resources: a pane's output, an inbox and a task. Each is what a tool returns, under that tool's checks."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import unquote

import mcp_types as types

from orchestra.errors import NotFound, from_code
from orchestra.integrations.server import notifier
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.tools.core import sets
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.views import as_json
from orchestra.integrations.tools.org.mail import mailbox
from orchestra.org import inbox
from orchestra.queue import graph
from orchestra.workspace import tabs

_TEXT, _JSON = "text/plain", "application/json"


class Mark(NamedTuple):
    """A value that differs whenever a resource does, and the topics that ring when it may."""

    value: object
    topics: tuple[str, ...]


def _mark_output(call: Call, name: str) -> Mark:
    pane = call.database.read(call.pane, name, closed_too=True)
    process = call.launcher.host.processes([pane.id])[pane.id]
    return Mark((process.cursor, process.status), (notifier.pane_topic(pane.id),))


def _mark_messages(call: Call, name: str) -> Mark:
    reader = call.database.read(lambda tx: mailbox(call, tx, name))
    return Mark(call.database.read(inbox.backlog, reader).latest_seq, (inbox.topic(reader),))


def _mark_task(call: Call, name: str) -> Mark:
    task = call.database.read(call.task, name)
    # A heartbeat is no news.
    return Mark(replace(task, updated_at=0, visibility_deadline=None), (graph.topic(task.queue),))


@dataclass(frozen=True)
class _Kind:
    path: str
    description: str
    mime_type: str
    tool: str
    argument: str
    mark: Callable[[Call, str], Mark]


_KINDS = (
    _Kind("pane/{}/output", "A pane's newest output", _TEXT, "read_pane", "paneId", _mark_output),
    _Kind("pane/{}/messages", "A pane's unread mail", _JSON, "read_messages", "paneId", _mark_messages),
    _Kind("task/{}", "A task with its attempts", _JSON, "get_task", "taskId", _mark_task),
)
TEMPLATES = [
    types.ResourceTemplate(
        uri_template="orchestra://" + kind.path.format(f"{{{kind.argument}}}"),
        name=kind.path.replace("/{}", "").replace("/", "-"),
        description=kind.description,
        mime_type=kind.mime_type,
    )
    for kind in _KINDS
]


def _parse(uri: str) -> tuple[_Kind, str]:
    for kind in _KINDS:
        if found := re.fullmatch("(?:orchestra|hyperpanes)://" + kind.path.format("(.+)"), uri):
            return kind, unquote(found[1])
    forms = ", ".join(template.uri_template for template in TEMPLATES)
    raise NotFound(f"There is no resource {uri[:200]!r}. The forms are {forms}.")


async def read(connection: Connection, uri: str) -> types.TextResourceContents:
    kind, name = _parse(uri)
    # Tool sets save context. They do not limit what may be read.
    client = connection.client and replace(connection.client, tools=(sets.ALL,))
    reply = await replace(connection, client=client).invoke(kind.tool, {kind.argument: name})
    if not reply.pop("ok"):
        raise from_code(reply["code"], reply["error"])
    if reply == {"task": None}:
        raise NotFound(f"There is no task {name[:200]!r}. It may have been purged.")
    text = reply["output"] if kind.mime_type == _TEXT else as_json(reply)
    return types.TextResourceContents(uri=uri, mime_type=kind.mime_type, text=text)


def mark(call: Call, uri: str) -> Mark:
    kind, name = _parse(uri)
    return kind.mark(call, name)


def listing(call: Call) -> list[types.Resource]:
    """The output of each pane that the caller reaches."""
    visible = call.database.read(lambda tx: call.chart(tx).visible(call.caller))
    processes = call.launcher.host.processes(pane.id for pane in visible) if visible else {}
    return [
        types.Resource(
            uri=f"orchestra://pane/{pane.id}/output",
            name=pane.label,
            description=f"The output of a pane that is {processes[pane.id].activity}",
            mime_type=_TEXT,
        )
        for pane in visible
    ]


def mark_listing(call: Call) -> Mark:
    return Mark(listing(call), (tabs.CHANGES, notifier.PANE_STATES))
