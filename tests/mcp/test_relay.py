import json
import os
import signal
import subprocess
import sys

import pytest

from orchestra.workers.daemon import SERVER

from support import wait_until

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Relay:
    def __init__(self, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(["orchestra", "mcp"], **pipes, **options)
        self.send(id=0, method="initialize", params=HELLO)
        assert self.receive()["result"]["serverInfo"]["name"] == "orchestra"
        self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, request_id, tool, /, **arguments):
        self.send(id=request_id, method="tools/call", params={"name": tool, "arguments": arguments})

    def call(self, tool, /, **arguments):
        self.ask(tool, tool, **arguments)
        reply = self.receive()
        assert reply["id"] == tool
        return reply["result"]["structuredContent"]


@pytest.fixture
def connect():
    relays = []

    def connect(**options):
        relays.append(Relay(**options))
        return relays[-1]

    yield connect
    for relay in relays:
        with relay.process:
            relay.process.stdin.close()
        assert relay.process.returncode == 0


def test_a_call_in_flight_fails_once_when_the_server_dies_and_the_next_works(connect, home, orchestra):
    relay = connect()
    relay.ask("waiting", "claim_task", queue="q", worker="w", waitMs=600_000)
    killed = relay.call("control_status")["pid"]
    os.kill(killed, signal.SIGKILL)
    lost = relay.receive()
    assert (lost["id"], "may have taken effect" in lost["error"]["message"]) == ("waiting", True)
    task_id = relay.call("enqueue_task", queue="q", payload="")["id"]
    assert SERVER.pid(home) not in (None, killed)
    (claimed,) = relay.call("claim_task", queue="q", worker="other")["tasks"]
    assert (claimed["id"], claimed["attempts"]) == (task_id, 1)


def test_what_it_spawns_gets_the_callers_path_and_directory(connect, home, repo, tmp_path):
    SERVER.connect(home).close()
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "mine").write_text('#!/bin/sh\necho "$ONLY_MINE in $(pwd)."\n')
    (tmp_path / "own" / "mine").chmod(0o755)
    path = f"{tmp_path / 'own'}:{os.environ['PATH']}"
    relay = connect(cwd=repo, env=os.environ | {"PATH": path, "ONLY_MINE": "here"})
    pane = relay.call("open_pane", command="mine")["paneId"]
    wait_until(lambda: f"here in {repo}." in relay.call("read_pane", paneId=pane)["output"])


def test_a_request_that_cannot_be_read_is_answered(connect):
    relay = connect()
    print("not JSON", file=relay.process.stdin)
    relay.ask(7, "enqueue_task", queue="q", payload="half of an emoji: \ud83d")
    relay.ask("after", "list_queues")
    replies = {}
    while not {7, "after"} <= replies.keys():
        reply = relay.receive()
        replies[reply["id"]] = reply
    assert replies["after"]["result"]["structuredContent"]["queues"] == []
    assert "error" in replies[7]


def test_the_relay_imports_the_standard_library_alone():
    script = (
        "import sys; before = set(sys.modules); import orchestra.__main__, orchestra.integrations.mcp.relay\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["orchestra"]
