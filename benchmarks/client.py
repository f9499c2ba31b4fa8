"""As little of an MCP client as will do, so that it is the server that gets measured."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestra.home import Home
from orchestra.workers.process.daemon import PANE_HOST, SERVER

RELAY = [str(Path(sys.executable).with_name("orchestra")), "mcp"]


class Client:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self.pid, self._requests, self._replies = process.pid, process.stdin, process.stdout
        self._last_id = 0

    def tell(self, method: str, **message: Any) -> None:
        self._requests.write(json.dumps({"jsonrpc": "2.0", "method": method, **message}).encode() + b"\n")
        self._requests.flush()

    def ask(self, method: str, **params: Any) -> Any:
        self._last_id += 1
        self.tell(method, id=self._last_id, params=params)
        reply = next(one for one in map(json.loads, self._replies) if one.get("id") == self._last_id)
        assert "result" in reply, reply
        return reply["result"]

    def call(self, tool: str, **arguments: Any) -> Any:
        result = self.ask("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return json.loads(result["content"][0]["text"])


@contextmanager
def session(command: Sequence[str]) -> Iterator[Client]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        try:
            client = Client(process)
            about = {"name": "bench", "version": "1"}
            client.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=about)
            client.tell("notifications/initialized")
            yield client
        finally:
            process.kill()


@contextmanager
def stopping_daemons() -> Iterator[Home]:
    home = Home()
    try:
        yield home
    finally:
        SERVER.stop(home)
        PANE_HOST.stop(home)
