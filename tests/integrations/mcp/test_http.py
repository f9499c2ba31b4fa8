import asyncio
import socket
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.subscriptions import ResourceUpdated
from starlette.datastructures import Headers

from orchestra.errors import DaemonError, Forbidden
from orchestra.integrations.caller_context import of_this_process
from orchestra.integrations.server import guard, listener
from orchestra.integrations.server_connection import greet
from orchestra.workers.process.daemon import SERVER

from support import cli_json, wait_until

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def post(url, token=None, method="initialize", **headers):
    headers |= {"accept": "application/json, text/event-stream"}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": HELLO if method == "initialize" else {}}
    return httpx2.post(url, json=body, headers=headers, trust_env=False, timeout=60)


@asynccontextmanager
async def over_http(url, token, **options):
    headers = {"authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@pytest.mark.anyio
@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
async def test_both_kinds_of_client_work_within_their_token(person, home, monkeypatch):
    monkeypatch.setenv("SECRET_OF_THE_STARTER", "hunter2")
    url = cli_json("server", "start", "--http")["url"]
    token = person("mint_token", queues=["q"])["token"]

    async with over_http(f"{url}?tools=queue", token) as client:
        assert "list_panes" not in {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("enqueue_task", {"queue": "other", "payload": ""})).is_error
        task = (await client.call_tool("enqueue_task", {"queue": "q", "payload": ""})).structured_content[
            "id"
        ]
        uri = f"orchestra://task/{task}"
        async with client.listen(resource_subscriptions=[uri]) as changes:
            person("cancel_task", taskId=task)
            assert await anext(changes) == ResourceUpdated(uri)

    heard = asyncio.Queue()
    async with over_http(url, home.root_token(), mode="legacy", message_handler=heard.put) as client:

        async def call(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        await client.subscribe_resource(uri)
        assert (await call("whoami"))["address"] == "bridge:http"
        assert f":{(await call('control_status'))['port']}/" in url
        person("retry_task", taskId=task)
        assert (await heard.get()).params.uri == uri
        pane = (await call("open_pane", command='echo "[$SECRET_OF_THE_STARTER]"'))["paneId"]
        await call("wait_for_pane", paneId=pane, forText="]", timeoutMs=60_000)
        assert "[]" in (await call("read_pane", paneId=pane))["output"]


def test_a_relay_can_start_a_server_that_also_loads_http(person, home):
    person("set_config", key="http.enabled", value=True)
    greet(home, SERVER.connect(home), of_this_process(home), "mcp").close()
    listener.wait_for_url(home)
    assert home.run_file("server.log").read_text() == ""


def test_the_listener_follows_the_settings_and_refuses_strangers(person, home):
    SERVER.connect(home).close()
    pid, root = SERVER.pid(home), home.root_token()
    assert listener.url(home) is None

    with socket.create_server(("127.0.0.1", 0)) as taken:
        person("set_config", key="http.port", value=taken.getsockname()[1])
        person("set_config", key="http.page", value=True)
        with pytest.raises(DaemonError, match="already in use"):
            listener.wait_for_url(home)
    person("set_config", key="http.port")
    url = f"{listener.wait_for_url(home)}/mcp"
    assert post(url, root).status_code == 404

    person("set_config", key="http.enabled", value=True)
    url = f"{listener.wait_for_url(home)}/mcp"
    token = person("mint_token", queues=["q"])["token"]
    session = {"mcp-session-id": post(url, token).headers["mcp-session-id"]}
    assert post(url, token, "ping", **session).status_code == 200
    assert post(url, root, "ping", **session).status_code == 404
    person("revoke_token", token=token)
    assert [post(url, one).status_code for one in (None, "wrong", token)] == [401] * 3
    assert post(url, root, host="other.example").status_code == 403
    assert post(url, root, origin="http://other.example").status_code == 403
    assert "Did you mean 'queue'?" in post(f"{url}?tools=qeue", root).json()["error"]

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", httpx2.URL(url).port)) != 0

    person("set_config", key="http")
    wait_until(is_closed)
    assert SERVER.pid(home) == pid


@pytest.mark.parametrize(
    ("host", "origin", "is_accepted"),
    [
        ("localhost:80", None, True),
        ("[::1]:80", "http://[::1]:80", True),
        ("Box.example", "https://box.example", True),
        ("localhost:80", "http://localhost:81", False),
        ("localhost:80", "null", False),
        ("localhost.example", None, False),
        ("other.example@localhost", None, False),
        ("[", None, False),
        ("", None, False),
    ],
)
def test_hosts_and_origins(host, origin, is_accepted):
    headers = Headers({"host": host} | ({"origin": origin} if origin else {}))
    if is_accepted:
        guard.check(headers, ["box.example"])
    else:
        with pytest.raises(Forbidden):
            guard.check(headers, ["box.example"])
