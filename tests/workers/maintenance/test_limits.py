"""The limits that no other area's tests cover. docs/reference/limits.md lists them all."""

import io
import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection

import anyio
import pytest

from orchestra import limits
from orchestra.config.sections import Http
from orchestra.errors import DaemonError, InvalidInput
from orchestra.integrations import caller_context
from orchestra.integrations.mcp import relay
from orchestra.integrations.server import app, web
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.notifier import Notifier
from orchestra.integrations.server_connection import ServerConnection
from orchestra.workers.panes import records
from orchestra.workers.process import daemon
from orchestra.workers.process.daemon import PANE_HOST, SERVER
from orchestra.workers.sandbox.proxy import ServerProxy

from support import is_in_a_call, wait_until


def connect(home):
    return closing(ServerConnection(home, SERVER.connect(home), caller_context.of_this_process(home), "call"))


def test_the_server_refuses_too_many_connections_and_too_long_lines_and_serves_on(home, monkeypatch):
    def has_room():
        try:
            with connect(home) as wire:
                return wire.ask({"tool": "whoami", "arguments": {}})["ok"]
        except DaemonError:
            return False

    small = (
        f"from orchestra import limits as l; l.CONNECTIONS, l.FRAME_BYTES = 4, 2**20; import {SERVER.module}"
    )
    with home.run_file("server.log").open("a") as log:
        subprocess.run(
            [sys.executable, "-c", f"{small}.__main__"], stdout=subprocess.PIPE, stderr=log, check=True
        )
    with ExitStack() as stack:
        wires = [stack.enter_context(connect(home)) for _ in range(4)]
        with pytest.raises(DaemonError, match="limit of 4 connections"):
            connect(home)
        wires[0].close()
        wait_until(has_room)

        wires[1].send(b"x" * 2**21)
        assert "limit of 1 MiB" in json.loads(wires[1].receive())["error"]
        assert wires[1].receive() == b""

        monkeypatch.setattr(limits, "FRAME_BYTES", 1000)
        with pytest.raises(InvalidInput, match="limit of 1000 B"):
            wires[2].ask({"tool": "x" * 1000})
        assert wires[2].ask({"tool": "whoami", "arguments": {}})["ok"]
        monkeypatch.setattr(limits, "FRAME_BYTES", 10**6)
    wait_until(has_room)
    with SERVER.connect(home) as connection, connection.makefile("rb") as lines:
        connection.sendall(b"x" * limits.GREETING_BYTES)
        assert "limit of 8 MiB" in json.loads(lines.readline())["error"]
    assert home.run_file("server.log").read_text() == ""


def test_a_connection_that_says_nothing_loses_its_place(services, monkeypatch):
    monkeypatch.setattr(app, "GREETING_SECONDS", 0.01)
    silent, accepted = socket.socketpair()
    clients = set()

    async def serve():
        with anyio.fail_after(30):
            await app._serve_client(services, Notifier(services), clients, accepted)

    with silent:
        anyio.run(serve)
        assert (silent.recv(1), clients) == (b"", set())


def test_the_http_listener_refuses_too_many_connections_and_serves_on(services, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 3)

    def crowd(address):
        def ask(connection):
            connection.request("GET", "/nowhere")
            with connection.getresponse() as response:
                response.read()
                return response.status

        def ask_anew():
            with closing(HTTPConnection(*address, timeout=60)) as connection:
                return ask(connection)

        with ExitStack() as stack:
            held = [stack.enter_context(closing(HTTPConnection(*address, timeout=60))) for _ in range(2)]
            assert ([*map(ask, held)], ask_anew()) == ([404, 404], 503)
        wait_until(lambda: ask_anew() == 404)

    async def serve(listener):
        async with web.serving(services, Notifier(services), Http(), listener):
            await anyio.to_thread.run_sync(crowd, listener.getsockname())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        anyio.run(serve, listener)


def test_a_sandboxs_socket_refuses_too_many_connections(home, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SANDBOX_CONNECTIONS", 1)
    with closing(ServerProxy(home, tmp_path, "token")), ExitStack() as stack:
        for _ in range(2):
            (last := stack.enter_context(socket.socket(socket.AF_UNIX))).settimeout(60)
            last.connect("server.sock")
        assert "limit of 1 connections" in json.loads(last.recv(4096))["error"]


def test_the_relay_skips_a_line_that_is_too_long(home, monkeypatch, capfd):
    forwarded = []
    monkeypatch.setattr(limits, "FRAME_BYTES", 10)
    monkeypatch.setattr(relay.Relay, "_connected", lambda _: None)
    monkeypatch.setattr(relay.Relay, "_forward", lambda _, line: forwarded.append(line))
    typed = b"123456789\n" + b"1234567890\n" + b"x" * 3_000_000 + b"\nnext\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
    relay.Relay(home, {}).run()
    assert forwarded == [b"123456789\n", b"next\n"]
    replies = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert [(one["id"], "limit of 10 B" in one["error"]["message"]) for one in replies] == [(None, True)] * 2


def test_one_connection_cannot_take_all_the_servers_threads(person, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_A_CONNECTION", 2)
    connection = Connection(person.services, person.origin)

    async def crowd():
        async with anyio.create_task_group() as calls:
            for _ in range(2):
                calls.start_soon(connection.invoke, "list_events", {"waitMs": 600_000})
            await anyio.wait_all_tasks_blocked()
            refused = await connection.invoke("whoami", {})
            calls.cancel_scope.cancel()
        return refused, await connection.invoke("whoami", {})

    refused, served = anyio.run(crowd)
    assert ("limit of 2 calls" in refused["error"], served["ok"]) == (True, True)
    wait_until(lambda: not is_in_a_call())


def test_panes_past_the_limit_are_refused_whole(engine, person, monkeypatch):
    monkeypatch.setattr(limits, "PANES", 2)
    first = person.open()
    assert "limit of 2" in person.attempt("spawn_workers", queue="q", command="true", count=2)["error"]
    person.open()
    assert "limit of 2" in person.attempt("open_pane", command="cat")["error"]
    person("close_pane", paneId=first)
    person.open()


WIDE = "x" * 100_000


@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        ("open_pane", {"command": WIDE * 2}, "128,000"),
        ("open_pane", {"command": "cat", "args": [WIDE] * 11}, "1 MiB"),
        ("open_pane", {"env": {"A": WIDE * 2}}, "128,000"),
        ("open_pane", {"shell": WIDE}, "4,000"),
        ("open_pane", {"cwd": WIDE}, "4,000"),
        ("open_pane", {"label": "x" * 81}, "80"),
        ("open_pane", {"meta": {"a": WIDE}}, "16,384"),
        ("enqueue_task", {"queue": "q", "payload": WIDE * 11}, "1 MiB"),
        ("enqueue_task", {"queue": "q", "payload": "", "title": WIDE}, "4,000"),
        ("enqueue_task", {"queue": "q" * 1001, "payload": ""}, "1,000"),
        ("enqueue_task", {"queue": "q", "payload": "", "requestId": "x" * 201}, "200"),
        ("submit_plan", {"plan": {"task": [{"key": "a", "run": WIDE * 2}]}}, "128,000"),
        ("submit_plan", {"plan": {"task": [{}] * 100_001}}, "100,000"),
        ("launch_workspace", {"spec": {"panes": [{}] * 257}}, "256"),
        ("search_panes", {"query": "x" * 1001}, "1000"),
        ("spawn_workers", {"queue": "q", "count": 65}, "64"),
        ("set_status", {"text": "x" * 201}, "200"),
        ("submit_plan", {"path": WIDE}, "4,096"),
        ("open_document", {"path": WIDE}, "4,096"),
        ("launch_workspace", {"path": WIDE}, "4,096"),
        ("add_project", {"dir": WIDE}, "4,096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_limit_and_leaves_nothing(person, home, tool, arguments, named):
    reply = person.attempt(tool, **arguments)
    assert not reply["ok"]
    assert named in json.dumps(reply), reply
    assert (person("list_queues")["queues"], person("list_panes")["panes"]) == ([], [])
    assert not PANE_HOST.pid(home)


def test_a_message_past_the_limit_is_not_sent(person):
    pane = person.open()
    assert "65,536" in person.attempt("send_message", to=pane, body=WIDE)["error"]
    assert person("read_messages", paneId=pane)["messages"] == []


def test_a_file_past_the_limit_is_not_parsed(person, tmp_path):
    with open(tmp_path / "plan.toml", "wb") as plan:
        plan.truncate(limits.PLAN_BYTES + 1)
    assert "128 MiB" in person.attempt("submit_plan", path="plan.toml")["error"]


@pytest.mark.parametrize(
    "pattern",
    [
        "((a{1000}){1000}){1000}",
        "(?:[)]{1000}\\)){1000,}",
        "(?x) (a{1 000}) {1000}",
        "(a{1000})(?#note){1000}",
        "(" * 30 + "a" + ")+" * 30,
        "a{" + "9" * 5000 + "}",
    ],
    ids=lambda pattern: pattern[:30],
)
def test_a_regex_that_would_not_compile_in_time_is_refused(pattern):
    with pytest.raises(InvalidInput, match="100,000 parts"):
        limits.check_regex(pattern)


def test_ordinary_regexes_pass():
    uuid = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    for pattern in (f"({uuid} )+" * 20, r"(\w+ )+" * 100, "(.{0,100000}){,5}", r"(a{1000})\{1000}", ")(["):
        assert limits.check_regex(pattern) == pattern


@pytest.mark.parametrize("which", [SERVER, PANE_HOST], ids=lambda one: one.name)
def test_a_daemons_log_rotates_with_its_stderr(home, which):
    log, older = home.run_file(f"{which.name}.log"), home.run_file(f"{which.name}.log.1")

    def fill(letter):
        with log.open("ab") as file:
            file.write(letter * daemon.LOG_BYTES)

    def complains():
        with which.connect(home) as connection:
            connection.sendall(
                f'{{"version": {records.VERSION}}}\nnonsense\n'.encode()
                if which is PANE_HOST
                else b"nonsense\n"
            )
            connection.shutdown(socket.SHUT_WR)
            b"".join(iter(partial(connection.recv, 4096), b""))
        return log.exists() and "Traceback" in log.read_text()

    fill(b"a")
    which.connect(home).close()
    assert (log.read_text(), older.stat().st_size) == ("", daemon.LOG_BYTES)
    fill(b"b")
    wait_until(lambda: older.read_bytes().startswith(b"b"))
    wait_until(complains)
    assert log.stat().st_size < daemon.LOG_BYTES
