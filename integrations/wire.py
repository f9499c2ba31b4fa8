"""The server's socket, from the client's side. The relay imports this: standard library only.

Both sides speak lines of JSON. The client opens with a greeting, and the server answers it. In mode
`call` each further line is one call and gets one reply; in mode `mcp` the lines are MCP's own.
"""

import json
import socket

from orchestra.errors import DaemonError, from_code
from orchestra.integrations.origin import Origin
from orchestra.lazy import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any

PROTOCOL = 1
LONGEST_LINE = 256 * 1024 * 1024


class Wire:
    def __init__(self, connection: socket.socket, origin: Origin, mode: str, **options: object) -> None:
        self._socket = connection
        self._lines = connection.makefile("rb")
        try:
            answer = self.ask({"protocol": PROTOCOL, "mode": mode, **origin._asdict(), **options})
            if not answer["ok"]:
                raise from_code(answer["code"], answer["error"])
        except BaseException:
            self.close()
            raise

    def ask(self, message: "dict[str, Any]") -> "dict[str, Any]":
        self.send(json.dumps(message).encode() + b"\n")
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
