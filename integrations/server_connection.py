"""The server's socket, from the client's side. The relay imports this: standard library only.

Both sides speak lines of JSON. The client opens with a greeting, and the server answers it. In mode
`call` each further line is one call and gets one reply; in mode `mcp` the lines are MCP's own.
"""

import json
import re
import socket

from orchestra import limits
from orchestra.errors import DaemonError, from_code
from orchestra.home import Home
from orchestra.integrations.caller_context import CallerContext
from orchestra.lazy import TYPE_CHECKING
from orchestra.version import __version__
from orchestra.workers.process.daemon import SERVER

if TYPE_CHECKING:
    from typing import Any

PROTOCOL = 1


class _Outdated(DaemonError):
    def __init__(self, pid: int, version: str) -> None:
        super().__init__(f"The server is from Orchestra {version}. Run `orchestra server restart`.")
        self.pid = pid


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def greet(
    home: Home, connection: socket.socket, context: CallerContext, mode: str, **options: object
) -> "ServerConnection":
    """A server from before an upgrade is replaced first. Panes and workers do not depend on it."""
    try:
        return ServerConnection(home, connection, context, mode, **options)
    except _Outdated as outdated:
        SERVER.stop(home, only=outdated.pid)
    return ServerConnection(home, SERVER.connect(home), context, mode, **options)


class ServerConnection:
    def __init__(
        self, home: Home, connection: socket.socket, context: CallerContext, mode: str, **options: object
    ) -> None:
        self._socket = connection
        self._lines = connection.makefile("rb")
        try:
            self.welcome = answer = self.ask(
                {"protocol": PROTOCOL, "mode": mode, **context._asdict(), **options}
            )
            is_older = "pid" in answer and _release(answer["version"]) < _release(__version__)
            if is_older and not home.is_sandboxed:  # From a sandbox it cannot be replaced, so it serves on.
                raise _Outdated(answer["pid"], answer["version"])
            if not answer["ok"]:
                raise from_code(answer["code"], answer["error"])
        except BaseException:
            self.close()
            raise

    def ask(self, message: "dict[str, Any]") -> "dict[str, Any]":
        request = json.dumps(message).encode() + b"\n"
        if len(request) > limits.FRAME_BYTES:
            raise limits.frame_too_long(limits.FRAME_BYTES)
        self.send(request)
        if line := self.receive():
            return dict(json.loads(line))
        raise DaemonError("The server went away. The call may have taken effect: look before you repeat it.")

    def send(self, line: bytes) -> None:
        """A server that has gone shows as the end of `receive`."""
        try:
            self._socket.sendall(line)
        except OSError:
            return

    def receive(self) -> bytes:
        """The next whole line, or nothing once the server has gone."""
        try:
            line = self._lines.readline()
        except OSError:
            return b""
        return line if line.endswith(b"\n") else b""

    def close(self) -> None:
        self._lines.close()
        self._socket.close()
