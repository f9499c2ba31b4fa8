"""What a caller shows about its own work."""

from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.integrations.tools.call import Call
from orchestra.integrations.tools.definition import Reply, tool
from orchestra.org import statuses
from orchestra.org.authority import Right


@tool("panes", Right.MESSAGE)
def set_status(
    call: Call,
    text: Annotated[str, Field(max_length=200, description="Empty removes it")],
    percent: Annotated[int, Field(ge=0, le=100)] | None = None,
    key: Annotated[str, Field(max_length=40)] = statuses.PROGRESS,
) -> Reply:
    """Say in one line what you are doing. People and your manager see a task's as its progress."""
    limits.check_text("The text", text)
    limits.check_name("The key", key)
    call.database.write(statuses.put, call.caller.subject, key, text, percent)
    return {"key": key, "text": text}
