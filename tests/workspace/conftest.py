import json
import os
import socket

import pytest

from orchestra.integrations.origin import Origin
from orchestra.integrations.tools.call import Services
from orchestra.integrations.tools.dispatch import invoke
from orchestra.integrations.tools.views import as_json
from orchestra.workers.daemon import SERVER


class Tools:
    """Calls tools in this process, with one token."""

    def __init__(self, services, token):
        self.services, self.token = services, token

    def attempt(self, tool, /, **arguments):
        origin = Origin(self.token, os.getcwd(), dict(os.environ))
        return json.loads(as_json(invoke(self.services, origin, tool, arguments)))

    def __call__(self, tool, /, **arguments):
        reply = self.attempt(tool, **arguments)
        assert reply.get("ok", True), reply
        return reply

    def refusal(self, tool, /, **arguments):
        reply = self.attempt(tool, **arguments)
        assert not reply["ok"], reply
        return f"{reply['code']}: {reply['error']}"

    def holding(self, token):
        return Tools(self.services, token)

    def minted(self, **scope):
        return self.holding(self("mint_token", **scope)["token"])

    def panes(self):
        return {pane["paneId"]: pane for pane in self("list_panes")["panes"]}

    def tabs(self):
        return [tab for window in self("get_workspace")["windows"] for tab in window["tabs"]]

    def open_tabs(self, *counts):
        """The ids of new tabs with so many panes each, and of those panes."""
        reply = self("open_tab", groups=[{"panes": [{"command": "cat"}] * count} for count in counts])
        return reply["ids"], reply["paneIds"]


@pytest.fixture
def served(orchestra, home):
    services = Services(orchestra)
    yield Tools(services, home.root_token())
    services.launcher.host.close()


@pytest.fixture
def call(served, monkeypatch):
    """As `served`, but opening a pane does not start the server, which takes a second."""
    monkeypatch.setattr(SERVER, "connect", lambda home: socket.socket(socket.AF_UNIX))
    return served
