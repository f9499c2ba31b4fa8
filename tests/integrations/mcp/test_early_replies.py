import json
import subprocess
from contextlib import AsyncExitStack, contextmanager

import pytest
from mcp import Client

from orchestra import config, locks
from orchestra.integrations.mcp import early_replies, record_replies
from orchestra.integrations.mcp.early_replies import CAPABILITIES_KEY, VERSION_KEY, EarlyReplies
from orchestra.workers.process.daemon import SERVER

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
STATED = {"_meta": {VERSION_KEY: "2026-07-28", CAPABILITIES_KEY: {}}}
PLAIN = {"tools": (), "readOnly": False, "channel": False}


@contextmanager
def server_kept_from_starting(home):
    with locks.exclusive(home.run_file(f"{SERVER.name}.starting")):
        yield


async def described(client: Client):
    listed = await client.list_tools()
    return sorted(listed.tools, key=lambda tool: tool.name)


def test_the_recording_is_current(home):
    written = early_replies.RECORDING.read_text(encoding="utf-8")
    assert written == record_replies.record(home), f"Run: python -m {record_replies.__name__}"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("mode", "flags"), [("legacy", []), ("auto", ["--tools", "manager,panes", "--read-only"])]
)
async def test_a_client_lists_tools_before_the_server_starts_and_then_calls_it(
    through_relay, home, mode, flags
):
    async with AsyncExitStack() as stack:
        with server_kept_from_starting(home):
            client = await stack.enter_async_context(through_relay(*flags, mode=mode))
            early = await described(client)
            assert SERVER.pid(home) is None
        assert (await client.call_tool("list_tasks", {"queue": "q"})).structured_content["ok"]
        assert early == await described(client)


def test_requests_that_wait_for_the_server_are_answered_once_and_in_order(home):
    requests = [
        {"id": 1, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "list_queues", "arguments": {}}},
        {"id": 3, "method": "tools/list"},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with server_kept_from_starting(home):
        relay = subprocess.Popen(["orchestra", "mcp"], **pipes)
        for request in requests:
            print(json.dumps({"jsonrpc": "2.0", **request}), file=relay.stdin, flush=True)
        assert [json.loads(relay.stdout.readline())["id"] for _ in range(2)] == [1, 3]
    with relay:
        assert json.loads(relay.stdout.readline())["result"]["structuredContent"]["queues"] == []
        relay.stdin.close()
        assert relay.stdout.read() == ""
    assert relay.returncode == 0


def test_a_server_that_cannot_start_ends_a_relay_that_waits_for_input(home, tmp_path):
    (tmp_path / "broken.db").write_text("This is no database. " * 100)
    command = ["orchestra", "mcp", "--db", str(tmp_path / "broken.db")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as relay:
        assert relay.wait() == 1
        assert "is corrupt" in relay.stderr.read()


def test_only_the_server_answers_a_caller_whose_rights_may_be_narrower(home, monkeypatch):
    assert early_replies.are_known(home, PLAIN)
    assert not early_replies.are_known(home, PLAIN | {"channel": True})
    for name in ("ORCHESTRA_TOKEN", "HYPERPANES_CONTROL_TOKEN", "ORCHESTRA_PANE_ID"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "other")
            assert not early_replies.are_known(home, PLAIN)
    config.set_value(home, "control.input", True)
    assert early_replies.are_known(home, PLAIN)
    config.set_value(home, "control.writes", False)
    assert not early_replies.are_known(home, PLAIN)


@pytest.mark.parametrize(
    "requests",
    [
        [("initialize", HELLO | {"protocolVersion": "2099-01-01"})],
        [("initialize", HELLO | {"protocolVersion": "2026-07-28"})],
        [("initialize", HELLO | {"clientInfo": None})],
        [("initialize", [])],
        [("tools/list", {})],
        [("tools/list", {"_meta": {VERSION_KEY: "2025-06-18", CAPABILITIES_KEY: {}}})],
        [("server/discover", {"_meta": {VERSION_KEY: "2026-07-28"}})],
        [("initialize", {}), ("tools/list", {})],
        [("initialize", HELLO), ("initialize", HELLO)],
        [("initialize", HELLO), ("tools/list", STATED)],
        [("initialize", HELLO), ("tools/list", {"cursor": "2"})],
        [("initialize", HELLO), ("tools/call", {})],
        [("initialize", HELLO), ("server/discover", {})],
        [("server/discover", STATED), ("initialize", HELLO)],
        [("server/discover", STATED), ("tools/list", {})],
    ],
)
def test_an_unusual_request_is_left_to_the_server(requests):
    replies = EarlyReplies(PLAIN)
    results = [replies.result_for({"method": method, "params": params}) for method, params in requests]
    assert results[-1] is None
