"""What the page sends over its socket, each as one JSON object."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from orchestra import limits
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.tools.core import dispatch
from orchestra.integrations.tools.core.call import Services
from orchestra.workers.panes.control.takeover import Takeover
from orchestra.workers.panes.terminal.keys import encode_keys, encode_paste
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


Message = Ask | Watch | Drawn | Input
MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


# A person typing into panes from the page.


class Keyboard:
    def __init__(self, services: Services, person: CallerContext) -> None:
        self._services = services
        self._person = person
        self._takeovers: dict[str, Takeover] = {}

    def press(self, given: Input) -> None:
        if given.type != "handBack":
            self._takeover(given.pane_id).type(self._encode(given))
        elif takeover := self._takeovers.pop(given.pane_id, None):
            takeover.hand_back()

    def hand_back_all(self) -> None:
        while self._takeovers:
            self._takeovers.popitem()[1].hand_back()

    def _takeover(self, pane_id: str) -> Takeover:
        if pane_id not in self._takeovers:
            call = dispatch.reader(self._services, self._person, None)
            pane = call.database.read(call.pane, pane_id)
            self._takeovers[pane_id] = Takeover(call.launcher, call.caller, pane)
        return self._takeovers[pane_id]

    def _encode(self, given: Input) -> bytes:
        if given.type == "text":
            return given.data.encode(errors="replace")
        modes = self._services.launcher.host.read_screen(given.pane_id).modes
        return encode_keys([given.data], modes) if given.type == "key" else encode_paste(given.data, modes)
