import json
import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

import orchestra.integrations.mcp.relay
from orchestra import NewTask
from orchestra.integrations.mcp.session_state import SessionState
from orchestra.options import Spec
from orchestra.workers.process.daemon import SERVER

from support import wait_until

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Relay:
    def __init__(self, *flags, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(["orchestra", "mcp", *flags], **pipes, **options)
        self.send(id=0, method="initialize", params=HELLO)
        self.welcome = self.receive()["result"]
        assert self.welcome["serverInfo"]["name"] == "orchestra"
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

    def connect(*flags, **options):
        relays.append(Relay(*flags, **options))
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


def test_a_legacy_subscription_waits_for_a_stopped_server_and_goes_on(connect, home, person):
    kept, ended = (person("enqueue_task", queue="q", payload="")["id"] for _ in range(2))
    relay = connect()
    assert relay.welcome["capabilities"]["resources"] == {"subscribe": True, "listChanged": True}
    for method, task in [("subscribe", ended), ("subscribe", kept), ("unsubscribe", ended)]:
        relay.send(id=1, method=f"resources/{method}", params={"uri": f"orchestra://task/{task}"})
        assert relay.receive()["result"] == {}
    updated = {"jsonrpc": "2.0", "method": "notifications/resources/updated"}
    updated["params"] = {"uri": f"orchestra://task/{kept}"}

    SERVER.stop(home)
    assert not os.path.exists(home.socket_path("server.sock"))
    SERVER.connect(home).close()
    missed = sorted([relay.receive(), relay.receive()], key=lambda notice: notice["method"])
    assert (missed[0]["method"], missed[1]) == ("notifications/resources/list_changed", updated)
    for task in (ended, kept):
        person("cancel_task", taskId=task)
    assert relay.receive() == updated


def test_the_channel_announces_agent_tasks_in_scope_and_misses_none_in_a_crash(
    connect, home, person, orchestra
):
    token = person("mint_token", queues=["q"])["token"]
    relay = connect("--channel", env=os.environ | {"ORCHESTRA_TOKEN": token})
    assert relay.welcome["capabilities"]["experimental"] == {"claude/channel": {}}

    def start(queue, **spec):
        orchestra.queue(queue).enqueue_many([NewTask("", spec=Spec(**spec))])
        return orchestra.queue(queue).claim("w", lease=600)[0]

    def hear():
        notice = relay.receive()
        assert notice["method"] == "notifications/claude/channel"
        return notice["params"]["meta"]["event"], notice["params"]["meta"]["task_id"]

    start("hidden", prompt="Out of scope").ack()
    start("q", run="true").ack()
    first = start("q", prompt="Write it")
    assert hear() == ("started", first.task.id)
    os.kill(SERVER.pid(home), signal.SIGKILL)
    first.ack()
    second = start("q", prompt="Test it")
    second.nack("no", requeue=False)
    expected = [("finished", first.task.id), ("started", second.task.id), ("failed", second.task.id)]
    assert [hear() for _ in expected] == expected


def test_the_relay_imports_the_standard_library_alone():
    script = (
        "import sys; before = set(sys.modules); import orchestra.__main__, orchestra.integrations.mcp.relay\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["orchestra"]


def test_an_id_that_is_used_again_at_once_loses_neither_request(home, monkeypatch):
    def subscription(uri):
        message = {"id": 1, "method": "resources/subscribe", "params": {"uri": uri}}
        return json.dumps(message).encode() + b"\n"

    replies, later = [b"", *[b'{"id":1,"result":{}}\n'] * 2], [subscription("second")]
    relay = orchestra.integrations.mcp.relay.Relay(home, {})
    relay._server = Mock(receive=replies.pop)
    monkeypatch.setattr(relay, "_write", lambda _: later and relay._forward(later.pop()))
    monkeypatch.setattr(relay, "_resume", lambda: None)
    relay._forward(subscription("first"))
    relay._pass_back(relay._server)
    assert [one["params"]["uri"] for one in relay._session_state.replay([])] == ["first", "second"]


def test_a_handshake_that_was_refused_is_not_replayed_to_the_next_server():
    session_state, handshake = SessionState(), {"id": 1, "method": "initialize", "params": HELLO}
    session_state.note_sent(handshake)
    assert session_state.replay([]) == []
    session_state.note_granted(handshake)
    assert [one["method"] for one in session_state.replay([])] == ["initialize", "notifications/initialized"]
