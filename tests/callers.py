"""Callers of the tools, as fixtures. A conftest imports those that its folder uses."""

import json

import pytest

from orchestra import config
from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.integrations.tools.core.views import as_json

from support import wait_until

TYPING = {"ORCHESTRA_ALLOW_INPUT": "1"}


class Agent:
    """Calls tools in this process, with one token and environment."""

    def __init__(self, services, token=None, env=None, bridge=None):
        here = caller_context.of_this_process(services.orchestra.home)
        self.services = services
        self.origin = here._replace(token=token or here.token, env=here.env | (env or {}))
        self.bridge = bridge

    def attempt(self, tool, /, **arguments):
        return json.loads(as_json(invoke(self.services, self.origin, tool, arguments, client=self.bridge)))

    def __call__(self, tool, /, **arguments):
        reply = self.attempt(tool, **arguments)
        assert reply.get("ok", True), reply
        return reply

    def denied(self, tool, /, **arguments):
        return self.attempt(tool, **arguments).get("code") in ("forbidden", "unauthenticated")

    def holding(self, token, **env):
        return Agent(self.services, token, env, McpClient(tools=("all",)))

    @property
    def cli(self):
        """The same token, used from the command line."""
        return Agent(self.services, self.origin.token, self.origin.env)

    def minted(self, **scope):
        return self.holding(self("mint_token", **scope)["token"], **TYPING)

    def open(self, command="cat", **more):
        return self("open_pane", command=command, **more)["paneId"]

    def hire(self, **more):
        """Open a pane, and return an agent with the token that the pane's process was given."""
        path = self.services.orchestra.home.folder("test") / f"token{len(_hired)}"
        _hired.append(path)
        pane_id = self.open(f"echo $ORCHESTRA_TOKEN > '{path}'; exec cat", **more)
        hired = self.holding(wait_until(lambda: path.exists() and path.read_text().strip()), **TYPING)
        hired.pane_id = pane_id
        return hired

    def screen(self, pane_id):
        return self("read_pane", paneId=pane_id, mode="screen")["output"]

    def sees(self, pane_id, text):
        reply = self("wait_for_pane", paneId=pane_id, forText=text, timeoutMs=60_000)
        assert reply["matched"], reply
        return reply["screen"]


_hired = []


@pytest.fixture
def services(orchestra, monkeypatch):
    # These tests run the chores themselves, and a server would cost each a second.
    monkeypatch.setattr("orchestra.workers.panes.control.launch.SERVER", _NoServer())
    opened = Services(orchestra)
    yield opened
    opened.close()


class _NoServer:
    def connect(self, home):
        return self

    def close(self):
        pass


@pytest.fixture
def person(services):
    return Agent(services)


@pytest.fixture
def manager(services):
    """A bridge outside any pane, with the root token."""
    return Agent(services, env=TYPING, bridge=McpClient("boss"))


@pytest.fixture
def typing_on(home):
    config.set_value(home, "control.input", True)
