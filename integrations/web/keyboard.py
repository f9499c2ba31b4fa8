"""A person typing into panes from the page."""

from orchestra.integrations.origin import Origin
from orchestra.integrations.tools import dispatch
from orchestra.integrations.tools.call import Services
from orchestra.integrations.web.messages import Input
from orchestra.workers.steering.takeover import Takeover
from orchestra.workers.terminal.keys import encode_keys, encode_paste


class Keyboard:
    def __init__(self, services: Services, person: Origin) -> None:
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
