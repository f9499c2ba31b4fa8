"""Tool calls in a relay's session, under each version of the protocol."""

import json
import socket
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import psutil
import pytest

from orchestra import limits
from orchestra.integrations import caller_context
from orchestra.integrations.mcp import session
from orchestra.integrations.server import app
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.server.notifier import Notifier
from orchestra.integrations.tools.core.definition import TOOLS
from orchestra.integrations.tools.core.dispatch import find_tool
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.workers.process.daemon import SERVER

from support import is_in_a_call, wait_until

pytestmark = pytest.mark.anyio

CURRENT = "2026-07-28"
VERSION = "io.modelcontextprotocol/protocolVersion"
ENVELOPE = {VERSION: CURRENT, "io.modelcontextprotocol/clientCapabilities": {}}
CALLS = [
    {"name": "list_queues"},
    {"name": "list_tasks", "arguments": {"queue": "é"}},
    {"name": "list_tasks", "arguments": {"no": None}},
    {"name": "no_such_tool", "arguments": {}},
]
WAIT = {"name": "read_messages", "arguments": {"waitMs": 600_000}}


class Client:
    def __init__(self, lines, meta):
        self.lines, self.meta = lines, meta

    async def send(self, method, params, **more):
        await self.lines.send({"jsonrpc": "2.0", "method": method, "params": params, **more})

    async def receive(self):
        return json.loads(await self.lines.receive(10**6))

    async def ask(self, params, id):
        await self.send("tools/call", {"_meta": self.meta} | params, id=id)

    async def call(self, params, id="call"):
        await self.ask(params, id)
        return await self.receive()


@pytest.fixture(params=["2024-11-05", "2025-06-18", "2025-11-25", CURRENT])
def connect(request, services, home):
    @asynccontextmanager
    async def connect():
        ours, theirs = socket.socketpair()
        connection = Connection(services, caller_context.of_this_process(home), McpClient())

        async def serve():
            async with Lines.over(theirs) as lines:
                await session.serve(connection, Notifier(services), lines, None, is_resumed=False)

        async with anyio.create_task_group() as jobs:
            jobs.start_soon(serve)
            async with Lines.over(ours) as lines:
                client = Client(lines, ENVELOPE if request.param == CURRENT else {})
                if not client.meta:
                    about = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
                    await client.send("initialize", about | {"protocolVersion": request.param}, id=0)
                    await client.receive()
                    await client.send("notifications/initialized", {})
                yield client

    return connect


async def test_a_repeated_call_gets_the_same_reply(connect, orchestra):
    orchestra.queue("é").enqueue('ü "😀" \u2028\x01')
    for call in CALLS:
        async with connect() as client:
            first = await client.call(call)
            assert "result" in first
            assert await client.call(call) == first
            assert await client.call(call | {"_meta": client.meta | {"progressToken": 7}}) == first


async def test_a_tool_learns_when_its_reply_has_gone_out(connect, monkeypatch):
    calls = []
    noting = replace(find_tool("list_queues"), function=lambda call: calls.append(call) or {})
    monkeypatch.setitem(TOOLS, "list_queues", noting)
    async with connect() as client:
        for _ in range(2):
            await client.call(CALLS[0])
            assert await anyio.to_thread.run_sync(calls.pop().abandoned.wait, 60)


async def test_a_malformed_call_is_refused_and_the_session_goes_on(connect):
    other_era = [{}, {**ENVELOPE, VERSION: "2099-01-01"}]
    async with connect() as client:
        await client.call(CALLS[0])
        for odd in (
            {"name": 7},
            {"name": "list_queues", "arguments": []},
            {"name": "list_queues", "_meta": "text"},
            *({"name": "list_queues", "_meta": meta} for meta in (other_era if client.meta else [ENVELOPE])),
        ):
            assert "error" in await client.call(odd), odd
        assert "error" in await client.call({"name": "enqueue_task", "arguments": {"payload": "\ud83d"}})
        assert "result" in await client.call(CALLS[0])


async def test_reading_goes_on_when_a_wait_replaces_a_cancelled_one_at_the_limit(connect, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_A_CONNECTION", 2)
    async with connect() as client:
        await client.call(CALLS[0])
        for number in range(2):
            await client.ask(WAIT, number)
        assert "limit of 2 calls" in (await client.call(WAIT))["result"]["structuredContent"]["error"]
        await client.send("notifications/cancelled", {"requestId": 0})
        await client.ask(WAIT, 2)
        with anyio.fail_after(30):
            assert "limit of 2 calls" in (await client.call(WAIT))["result"]["structuredContent"]["error"]


async def test_a_wait_holds_up_nothing_and_ends_when_it_is_cancelled_or_its_client_goes(connect):
    async def until(is_waiting):
        await anyio.to_thread.run_sync(wait_until, lambda: is_in_a_call() == is_waiting)

    async with connect() as client:
        await client.call(CALLS[0])
        await client.ask(WAIT, 7)
        assert (await client.call(CALLS[0], 8))["id"] == 8
        await until(True)
        await client.send("notifications/cancelled", {"requestId": "7"})
        await until(False)
        assert (await client.call(CALLS[0], 9))["id"] == 9
        await client.ask(WAIT, 10)
        await until(True)
    await until(False)


async def test_a_client_that_reads_no_replies_is_not_read_from(connect):
    async with connect() as client:
        for number in range(20_000):
            with anyio.move_on_after(1) as sending:
                await client.send("ping", {"_meta": client.meta}, id=number)
            if sending.cancelled_caught:
                return
        pytest.fail("The server took every request.")


async def test_a_socket_that_is_no_longer_connected_is_only_closed(services):
    link = socket.socket(socket.AF_UNIX)
    await app._serve_client(services, Notifier(services), set(), link)
    assert link.fileno() == -1


@pytest.mark.parametrize("limit", [10, 300_000])
async def test_a_line_is_refused_as_soon_as_it_reaches_the_limit(limit):
    ours, theirs = socket.socketpair()
    async with Lines.over(ours) as client, Lines.over(theirs) as server, anyio.create_task_group() as jobs:
        jobs.start_soon(client.write, f"{'x' * (limit - 1)}\n{'y' * limit}")
        assert await server.receive(limit) == "x" * (limit - 1)
        assert await server.receive(limit) is None
        assert server.refusal
        jobs.cancel_scope.cancel()


async def test_a_line_is_sent_whole_though_its_sender_is_cancelled():
    ours, theirs = socket.socketpair()
    async with Lines.over(ours) as client, Lines.over(theirs) as server:
        with anyio.CancelScope() as sending:
            sending.cancel()
            await server.write(f"{'x' * 10**6}\n")
        assert sending.cancelled_caught
        assert await client.receive(10**7) == "x" * 10**6


async def test_the_threads_of_a_burst_of_calls_end_while_another_call_waits(through_relay, home):
    async with through_relay() as client, anyio.create_task_group() as waiting:
        waiting.start_soon(client.call_tool, WAIT["name"], WAIT["arguments"])
        await client.call_tool("list_queues")
        server = psutil.Process(SERVER.pid(home))
        few = server.num_threads() + 10
        async with anyio.create_task_group() as burst:
            for _ in range(40):
                burst.start_soon(client.call_tool, WAIT["name"], WAIT["arguments"])
            await anyio.to_thread.run_sync(wait_until, lambda: server.num_threads() > few + 20)
            burst.cancel_scope.cancel()
        await anyio.to_thread.run_sync(wait_until, lambda: server.num_threads() < few)
        waiting.cancel_scope.cancel()
