import pytest

from orchestra.integrations.tools.core.call import Services

from callers import Agent, services

__all__ = ["services"]


class Tools(Agent):
    """Calls tools as the command line does: with a token, and through no bridge."""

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
def call(services):
    return Tools(services)


@pytest.fixture
def served(orchestra):
    """As `call`, but opening a pane starts the server, which takes a second."""
    opened = Services(orchestra)
    yield Tools(opened)
    opened.close()
