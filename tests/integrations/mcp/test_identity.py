import json
import shlex
import shutil
import subprocess
import sys

import pytest

from orchestra.integrations import caller_context
from orchestra.integrations.tools.core.dispatch import invoke
from orchestra.version import __version__
from orchestra.workers import Worker
from orchestra.workers.process.daemon import SERVER

from support import cli_json, wait_until

pytestmark = pytest.mark.cold_daemons

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
SCRIPT = [
    {"id": 0, "method": "initialize", "params": HELLO},
    {"method": "notifications/initialized"},
    {"id": 1, "method": "tools/call", "params": {"name": "whoami"}},
]


def test_a_first_process_without_an_environment_is_still_its_pane_or_task(person, orchestra, home, tmp_path):
    (tmp_path / "in").write_text("".join(json.dumps({"jsonrpc": "2.0", **one}) + "\n" for one in SCRIPT))
    SERVER.connect(home).close()

    def stripped(name):
        """Its input stays open until it has the answer. HOME keeps a fault away from the real home."""
        feed = f"(cat in; until grep -q address {name}; do sleep 0.1; done) > {name}.fifo &"
        relay = f"HOME=$HOME {shlex.quote(shutil.which('orchestra'))} mcp --tools org"
        return f"touch {name}; mkfifo {name}.fifo; {feed} exec env -i {relay} < {name}.fifo > {name}"

    def address(name):
        wait_until(lambda: (tmp_path / name).exists() and (tmp_path / name).read_text().count("\n") == 2)
        reply = json.loads((tmp_path / name).read_text().splitlines()[1])
        return reply["result"]["structuredContent"]["address"]

    pane = person("open_pane", command=stripped("pane"))["paneId"]
    assert address("pane") == pane
    task = orchestra.queue("q").enqueue("")
    Worker(orchestra.queue("q"), stripped("task")).run()
    assert address("task") == f"task:{task.id}"


@pytest.mark.parametrize("under", ["pane:1", "task:00000000-1"])
def test_under_a_pane_or_task_that_is_gone_it_is_nobody(under, services, home):
    reply = invoke(services, caller_context.of_this_process(home)._replace(under=under), "whoami", {})
    assert reply["code"] == "unauthenticated"


def test_a_client_replaces_an_older_server_and_panes_go_on(person, home):
    pane = person("open_pane", command="cat")["paneId"]
    SERVER.stop(home)
    older = f"import orchestra.version as v; v.__version__ = '0.0.9'; import {SERVER.module}.__main__"
    subprocess.run([sys.executable, "-c", older], stdout=subprocess.PIPE, check=True)
    old_pid = SERVER.pid(home)
    status = cli_json("call", "control_status")
    assert (status["version"], status["pid"]) == (__version__, SERVER.pid(home))
    assert old_pid not in (None, status["pid"])
    assert person("read_pane", paneId=pane)["status"] == "running"
