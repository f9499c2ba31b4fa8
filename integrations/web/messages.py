"""What the page sends over its socket, each as one JSON object."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from orchestra import limits
from orchestra.workspace.spec import Part


class Ask(Part):
    """Call a tool. The answer is `{type: "reply", id, reply}`."""

    type: Literal["call"]
    id: int
    tool: str
    arguments: dict[str, Any]


class Watch(Part):
    """The panes on show. Their changed rows come as `{type: "frames", frames}`."""

    type: Literal["watch"]
    pane_ids: Annotated[list[str], Field(max_length=limits.PANES)]


class Drawn(Part):
    """These panes' last frames are on the screen, so their next may come."""

    type: Literal["drawn"]
    pane_ids: list[str]


class Input(Part):
    type: Literal["text", "key", "paste", "handBack"]
    pane_id: str
    data: str = ""


class Mouse(Part):
    """`button` is xterm's number for it. The column and the row count from 0."""

    type: Literal["mouse"]
    pane_id: str
    action: Literal["press", "release", "drag"]
    button: Annotated[int, Field(ge=0, lt=96)]
    column: Annotated[int, Field(ge=0, lt=10_000)]
    row: Annotated[int, Field(ge=0, lt=10_000)]


Message = Ask | Watch | Drawn | Input | Mouse
MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])
