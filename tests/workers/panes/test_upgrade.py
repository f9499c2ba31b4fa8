"""Panes and daemons that the last release left behind."""

import sys
from pathlib import Path

import pytest

from orchestra.workers.process.daemon import PANE_HOST, SERVER

from callers import Agent, services
from support import cli

__all__ = ["services"]

pytestmark = pytest.mark.cold_daemons


@pytest.fixture
def document(released, home):
    """The id of a document's pane, which the release's server and pane host are still running.

    Ask for it before `services`, which migrates the database beyond what the release can open.
    """
    Path("notes.txt").write_text("written before the upgrade\n")
    pane_id = released.python(
        "from orchestra.core import Orchestra\n"
        "from orchestra.integrations import origin\n"
        "from orchestra.integrations.tools.call import Services\n"
        "from orchestra.integrations.tools.dispatch import invoke\n"
        "services = Services(Orchestra.open())\n"
        "here = origin.of_this_process(services.orchestra.home)\n"
        "pane = invoke(services, here, 'open_document', {'path': 'notes.txt'})['paneId']\n"
        "assert services.launcher.host.wait(pane, text='upgrade', timeout_ms=60_000).matched\n"
        "print(pane)"
    )
    # An upgrade replaces the release's files, so the stored interpreter then has the current code.
    spec = home.path / "recipes" / f"{pane_id}.json"
    old = released.python("import sys; print(sys.executable)")
    assert old in spec.read_text()
    spec.write_text(spec.read_text().replace(old, sys.executable))
    return pane_id


def test_stop_all_ends_its_daemons(document, home):
    assert SERVER.pid(home) and PANE_HOST.pid(home)
    cli("server", "stop", "--all")
    assert (SERVER.pid(home), PANE_HOST.pid(home)) == (None, None)


def test_its_document_opens_again(document, home, services):
    assert SERVER.stop(home) and PANE_HOST.stop(home)
    agent = Agent(services)
    agent("restart_pane", paneId=document)
    agent.sees(document, "written before the upgrade")
    assert agent("list_panes")["panes"][0]["status"] == "running"


def test_its_server_is_replaced_and_its_pane_host_serves_on(document, home, services):
    server, host = SERVER.pid(home), PANE_HOST.pid(home)
    cli("server", "start")
    cli("status")
    assert SERVER.pid(home) not in (None, server)
    agent = Agent(services)
    agent.sees(document, "written before the upgrade")
    agent.sees(agent.open("echo new; exec cat"), "new")
    assert PANE_HOST.pid(home) == host


def test_a_copy_of_its_pager_command_still_opens(services):
    Path("notes.txt").write_text("from a workspace file\n")
    agent = Agent(services)
    args = ["-P", "-m", "orchestra.workers.visible.pager", "notes.txt", "notes", "text"]
    agent.sees(agent.open(sys.executable, args=args), "from a workspace file")
