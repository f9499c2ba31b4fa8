"""The shell examples of the pages about what the server offers over HTTP."""

import json
import re
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psutil
import pytest

from orchestra.workers.process.daemon import SERVER

from .shell import pastes
from support import wait_until


def status_of(verb, url, headers=(), body=None):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.request(verb, f"{parts.path}?{parts.query}", body, dict(headers))
        with connection.getresponse() as response:
            return response.status


@pytest.fixture
def port():
    """It stays bound, so that no other test is given it. The server may bind it too, as nothing listens."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pastes("how-to/connect-a-manager")
def test_mcp(shell, server, home):
    shell.values["url"] = re.search(r"http://\S+", shell.paste(through="--http"))[0]
    shell.values["token"] = json.loads(shell.paste())["token"]
    shell.paste()
    [[*_, url, flag, header]] = shell.calls("claude")
    assert flag == "--header"
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "a", "version": "1"},
    }
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client})
    plain = [("Content-Type", "application/json"), ("Accept", "application/json, text/event-stream")]
    assert status_of("POST", url, plain, hello) == 401
    assert status_of("POST", url, [*plain, header.split(": ")], hello) == 200

    shell.paste()
    # The port is not asked, since another program may have it by then.
    listening = psutil.Process(SERVER.pid(home)).net_connections
    wait_until(lambda: not listening("tcp"))


@pastes("reference/ui")
def test_ui(shell, server, pane_host, person, port):
    link = re.search(r"http://\S+", shell.paste())[0]
    [[opened]] = wait_until(lambda: shell.calls("browser"))
    assert link in Path(unquote(urlsplit(opened).path)).read_text()
    assert status_of("GET", link) == 200

    person.open(label="api")
    shell.paste()
    assert "41 of 52" in shell.run("orchestra status")
    shell.paste()
    looks = person("get_pane_config", paneId="api")["config"]
    assert (looks["textSize"], looks["background"]) == (70, "#101828")

    shell.values["port"] = port
    link = re.search(r"http://\S+", shell.paste())[0]
    assert urlsplit(link).port == port and status_of("GET", link) == 200
    assert shell.calls("ssh") == [["-L", f"{port}:127.0.0.1:{port}", "127.0.0.1"]]
    assert len(shell.calls("browser")) == 1
