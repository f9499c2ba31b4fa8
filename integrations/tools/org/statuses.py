"""What a caller shows about its own work."""

import re
from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.org import statuses
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workspace import tabs

_DELIVERABLE = "deliverable"


@tool("panes", Right.MESSAGE)
def set_status(
    call: Call,
    text: Annotated[str, Field(max_length=200, description="Empty removes it")],
    percent: Annotated[int, Field(ge=0, le=100)] | None = None,
    key: Annotated[
        str,
        Field(max_length=40, description="Also note, deliverable (a path or URL), or any name for a chip"),
    ] = statuses.PROGRESS,
    pane_id: str | None = None,
) -> Reply:
    """Say in one line what you are doing. If you are a task, people and your manager see it as your
    progress."""
    limits.check_text("The text", text)
    limits.check_name("The key", key)
    if key == _DELIVERABLE and text:
        text = _address(call, text)

    def put(tx: Transaction) -> None:
        statuses.put(tx, _subject(call, tx, pane_id), key, text, percent)
        tx.notify(tabs.CHANGES)

    call.database.write(put)
    return {"key": key, "text": text}


def _subject(call: Call, tx: Transaction, pane_id: str | None) -> str:
    if pane_id is None and call.caller.task_id:
        return call.caller.subject
    pane = call.pane(tx, pane_id)
    if pane.id != call.caller.pane_id:
        call.caller.require(Right.WRITE, "Setting another pane's status")
        call.pane_to_change(tx, pane.id)
    return pane.subject


def _address(call: Call, text: str) -> str:
    if re.match("https?://", text):
        return text
    if re.match("[A-Za-z][A-Za-z0-9+.-]*:", text):
        raise InvalidInput(f"{text!r} cannot be a deliverable. Give a path, or an http or https URL.")
    return limits.storable(str(call.path("text", text)))
