import os
import shutil
import subprocess
import tempfile

import psutil
import pytest

from orchestra.integrations.tools.core.identity import McpClient

from callers import TYPING, Agent, services, typing_on
from support import is_running, wait_until

__all__ = ["services", "typing_on"]

# Looked up before the tests narrow PATH.
FOUND = {name: shutil.which(name) for name in ("tmux", "xterm", "Xvfb", "xwininfo", "zsh", "bash", "sh")}


class Terminal(Agent):
    """A bridge that may type, with the environment of the terminal that it runs in."""

    def but(self, token=None, name="boss", **env):
        bridge = name and McpClient(name, tools=("all",))
        return Terminal(self.services, token, self.origin.env | env, bridge)

    def run(self, command, **more):
        return self("run_command", command=command, confirm=True, **{"waitMs": 60_000} | more)

    def hire(self, **more):
        """The hired agent has the whole environment of its pane, and none of this terminal's."""
        pane_id = self.open("echo ready; exec cat", **more)
        self.sees(pane_id, "ready")
        env = psutil.Process(self.services.launcher.host.processes([pane_id])[pane_id].pid).environ()
        hired = self.but(env["ORCHESTRA_TOKEN"])
        hired.origin, hired.pane_id = hired.origin._replace(env=env), pane_id
        return hired


@pytest.fixture(autouse=True)
def no_desktop(monkeypatch):
    """No test may open a window on the screen of whoever runs it."""
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "TERM_PROGRAM"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def program():
    return lambda name: FOUND[name] or pytest.skip(f"{name} is not installed")


@pytest.fixture
def agent(services, typing_on):
    return Terminal(services).but(**TYPING)


@pytest.fixture
def tmux(program):
    """A server on a socket of its own. `tmux.env` is what a program in its first pane would have."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:

        def run(*arguments):
            argv = [program("tmux"), "-u", "-S", f"{folder}/s", "-f", "/dev/null", *arguments]
            return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()

        pid = int(run("new-session", "-d", "-x", "160", "-y", "30", "-P", "-F", "#{pid}", "cat"))
        run.env = {"TMUX": f"{folder}/s,{pid},0", "TMUX_PANE": "%0"}
        run.panes = lambda: run("list-panes", "-a", "-F", "#{pane_id}").split()
        run.focused = lambda: run("display-message", "-p", "#{pane_id}")
        run.sees = lambda pane, text: wait_until(lambda: text in run("capture-pane", "-p", "-t", pane))
        yield run
        run("kill-server")
        wait_until(lambda: not is_running(pid))


@pytest.fixture
def display(program):
    """An X server on a display that it finds free."""
    ours, theirs = os.pipe()
    argv = [program("Xvfb"), "-displayfd", str(theirs), "-nolisten", "tcp", "-screen", "0", "800x600x24"]
    server = subprocess.Popen([*argv, "-noreset"], pass_fds=[theirs], stderr=subprocess.DEVNULL)
    os.close(theirs)
    with open(ours) as told:
        number = told.readline().strip()
    assert number, "Xvfb did not start"
    yield f":{number}"
    server.terminate()
    server.wait()
