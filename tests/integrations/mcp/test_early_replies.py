import json
import socket
import subprocess
from contextlib import AsyncExitStack, contextmanager

import pytest
from mcp import Client

from orchestra import config, locks
from orchestra.home import Home
from orchestra.integrations.mcp import early_replies, record_replies
from orchestra.integrations.mcp.early_replies import CAPABILITIES_KEY, VERSION_KEY, EarlyReplies
from orchestra.workers.process.daemon import SERVER

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
STATED = {"_meta": {VERSION_KEY: "2026-07-28", CAPABILITIES_KEY: {}}}
PLAIN = {"tools": (), "readOnly": False, "channel": False}
OPENING = [{"id": 1, "method": "initialize", "params": HELLO}, {"method": "notifications/initialized"}]
CALLING = [
    *OPENING,
    {"id": 2, "method": "tools/call", "params": {"name": "list_queues", "arguments": {}}},
    {"id": 3, "method": "tools/list"},
]


def start_relay(requests, *flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    relay = subprocess.Popen(["orchestra", "mcp", *flags], text=True, **pipes)
    for request in requests:
        print(json.dumps({"jsonrpc": "2.0", **request}), file=relay.stdin, flush=True)
    return relay


def next_message(relay):
    return json.loads(relay.stdout.readline())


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
    with server_kept_from_starting(home):
        relay = start_relay(CALLING)
        assert [next_message(relay)["id"] for _ in range(2)] == [1, 3]
    with relay:
        assert next_message(relay)["result"]["structuredContent"]["queues"] == []
        relay.stdin.close()
        assert relay.stdout.read() == ""
    assert relay.returncode == 0


def test_a_server_that_cannot_start_fails_the_waiting_calls_and_ends_the_relay(home, tmp_path):
    (broken := tmp_path / "broken.db").write_text("This is no database. " * 100)
    with server_kept_from_starting(Home(database=str(broken))):
        relay = start_relay(CALLING, "--db", str(broken))
        assert [next_message(relay)["id"] for _ in range(2)] == [1, 3]
    with relay:
        assert relay.wait() == 1
        failed = json.loads(relay.stdout.read())
        assert failed["id"] == 2 and "is corrupt" in failed["error"]["message"]
        assert "is corrupt" in relay.stderr.read()


def test_waiting_calls_outlast_a_server_that_dies_during_the_greeting(home):
    with socket.socket(socket.AF_UNIX) as dying, server_kept_from_starting(home):
        dying.bind(home.socket_path(f"{SERVER.name}.sock"))
        dying.listen()
        relay = start_relay(CALLING)
        assert [next_message(relay)["id"] for _ in range(2)] == [1, 3]
        dying.accept()[0].close()
        last, _ = dying.accept()
        dying.close()
        last.close()
    with relay:
        assert next_message(relay)["result"]["structuredContent"]["queues"] == []


def test_a_bad_name_is_refused_before_any_handshake(home):
    with server_kept_from_starting(home), start_relay([], "--as", " ") as relay:
        assert relay.wait() == 2
        assert "must be printable" in relay.stderr.read()


def test_a_handshake_that_the_server_refuses_after_all_is_reported(home):
    with server_kept_from_starting(home):
        relay = start_relay([OPENING[0] | {"params": HELLO | {"capabilities": {"roots": 7}}}])
        assert next_message(relay)["id"] == 1
    with relay:
        assert "The server refused initialize" in relay.stderr.readline()


@pytest.mark.parametrize("is_legacy", [True, False])
def test_a_client_is_told_if_the_server_has_other_tools_than_the_recording(home, is_legacy):
    listen = STATED | {"notifications": {"toolsListChanged": True}}
    opening = OPENING if is_legacy else [{"id": 1, "method": "subscriptions/listen", "params": listen}]
    listing = {"id": 3, "method": "tools/list", "params": {} if is_legacy else STATED}
    with server_kept_from_starting(home):
        relay = start_relay([*opening, listing])
        if is_legacy:
            assert next_message(relay)["result"]["capabilities"]["tools"] == {"listChanged": True}
        assert "submit_plan" in [tool["name"] for tool in next_message(relay)["result"]["tools"]]
        config.set_value(home, "control.writes", False)
    with relay:
        if not is_legacy:
            assert next_message(relay)["method"] == "notifications/subscriptions/acknowledged"
        notice = next_message(relay)
        assert notice["method"] == "notifications/tools/list_changed"
        assert is_legacy or notice["params"]["_meta"] == {"io.modelcontextprotocol/subscriptionId": 1}
        relay.terminate()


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
