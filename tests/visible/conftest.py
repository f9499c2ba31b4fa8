import json
import os
import shutil
import subprocess
import tempfile

import psutil
import pytest

from orchestra import config
from orchestra.integrations import origin
from orchestra.integrations.tools.call import Services
from orchestra.integrations.tools.dispatch import invoke
from orchestra.integrations.tools.identity import Bridge
from orchestra.integrations.tools.views import as_json

from support import is_running, wait_until

# Looked up before the tests narrow PATH.
FOUND = {name: shutil.which(name) for name in ("tmux", "xterm", "Xvfb", "xwininfo", "zsh", "bash", "sh")}


class Agent:
    """Calls tools in this process, as a bridge that may type."""

    def __init__(self, services, token=None, name="boss", **env):
        here = origin.of_this_process(services.orchestra.home)
        self.services, self.name, self.env = services, name, {"ORCHESTRA_ALLOW_INPUT": "1"} | env
        self.origin = here._replace(token=token or here.token, env=here.env | self.env)

    def attempt(self, tool, /, **arguments):
        bridge = self.name and Bridge(self.name, tools=("all",))
        return json.loads(as_json(invoke(self.services, self.origin, tool, arguments, bridge=bridge)))

    def __call__(self, tool, /, **arguments):
        reply = self.attempt(tool, **arguments)
        assert reply["ok"], reply
        return reply

    def but(self, token=None, name="boss", **env):
        return Agent(self.services, token, name, **self.env | env)

    def run(self, command, **more):
        return self("run_command", command=command, confirm=True, **{"waitMs": 60_000} | more)

    def open(self, command="cat", **more):
        return self("open_pane", command=command, **more)["paneId"]

    def hire(self, **more):
        """Open a pane, and return an agent with the token and environment of its process."""
        pane_id = self.open("echo ready; exec cat", **more)
        self.sees(pane_id, "ready")
        env = psutil.Process(self.services.launcher.host.processes([pane_id])[pane_id].pid).environ()
        hired = Agent(self.services, env["ORCHESTRA_TOKEN"])
        hired.origin, hired.pane_id = hired.origin._replace(env=env), pane_id
        return hired

    def sees(self, pane_id, text):
        reply = self("wait_for_pane", paneId=pane_id, forText=text, timeoutMs=60_000)
        assert reply["matched"], reply
        return reply["screen"]


@pytest.fixture(autouse=True)
def no_desktop(monkeypatch):
    """No test may open a window on the screen of whoever runs it."""
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "TERM_PROGRAM"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def program():
    return lambda name: FOUND[name] or pytest.skip(f"{name} is not installed")


class _NoServer:
    def connect(self, home):
        return self

    def close(self):
        pass


@pytest.fixture
def agent(orchestra, home, monkeypatch):
    monkeypatch.setattr("orchestra.workers.launch.SERVER", _NoServer())
    config.set_value(home, "control.input", True)
    services = Services(orchestra)
    yield Agent(services)
    services.close()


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
