"""`orchestra mcp`: passes lines between a client's stdio and the server's socket.

Each agent runs one, so it stays on the standard library and starts in a few milliseconds.
"""

import json
import os
import sys
import threading

from orchestra.errors import DaemonError, OrchestraError
from orchestra.home import Home
from orchestra.integrations import origin
from orchestra.integrations.tools import sets
from orchestra.integrations.wire import Wire
from orchestra.lazy import TYPE_CHECKING
from orchestra.workers.daemon import SERVER

if TYPE_CHECKING:
    from typing import Any

_REPLAY_ID = "orchestra-relay-replay"
_SERVER_ERROR = -32000
_LOST = (
    "The Orchestra server restarted during this call. It may have taken effect: look before you repeat it."
)
# After its input ends, as in `echo ... | orchestra mcp`.
_LAST_REPLIES_SECONDS = 5


class Relay:
    def __init__(self, home: Home, options: "dict[str, Any]") -> None:
        self._home = home
        self._options = options
        self._wire: Wire | None = None
        # What a new server must be told in order to go on with the session.
        self._handshake: list[dict[str, Any]] = []
        self._pending: set[str | int] = set()
        self._changed = threading.Condition()
        self._writing = threading.Lock()

    def run(self) -> None:
        self._connect()
        for line in sys.stdin.buffer:
            if line.strip():
                self._forward(line.rstrip(b"\r\n") + b"\n")
        with self._changed:
            self._changed.wait_for(lambda: not self._pending, _LAST_REPLIES_SECONDS)

    def _forward(self, line: bytes) -> None:
        message = _parse(line)
        method, request_id = message.get("method"), _id_of(message)
        with self._changed:
            try:
                wire = self._wire or self._connect()
            except OrchestraError as error:
                if method and request_id is not None:
                    self._fail(request_id, str(error))
                return
            if method and request_id is not None:
                self._pending.add(request_id)
            if method == "initialize":
                self._handshake = [{**message, "id": _REPLAY_ID}]
            elif method == "notifications/initialized":
                self._handshake.append(message)
            elif method == "notifications/cancelled" and isinstance(message.get("params"), dict):
                self._pending -= {_id_of(message["params"], "requestId")}
        wire.send(line)

    def _connect(self) -> Wire:
        try:
            wire = self._greet()
        except DaemonError:
            # A server that is going down may still take a connection.
            wire = self._greet()
        for message in self._handshake:
            wire.send(json.dumps(message).encode() + b"\n")
            while "id" in message and (line := wire.receive()) and _id_of(_parse(line)) != _REPLAY_ID:
                self._write(line)
        self._wire = wire
        threading.Thread(target=self._pass_back, args=[wire], daemon=True).start()
        return wire

    def _greet(self) -> Wire:
        return Wire(SERVER.connect(self._home), origin.of_this_process(self._home), "mcp", **self._options)

    def _pass_back(self, wire: Wire) -> None:
        while line := wire.receive():
            self._write(line)
            message = _parse(line)
            if "method" not in message:
                with self._changed:
                    self._pending -= {_id_of(message)}
                    self._changed.notify()
        with self._changed:
            # They are not sent again: nobody knows which of them took effect.
            for request_id in self._pending:
                self._fail(request_id, _LOST)
            self._pending.clear()
            self._wire = None
            wire.close()
            self._changed.notify()

    def _fail(self, request_id: str | int, message: str) -> None:
        reply = {"jsonrpc": "2.0", "id": request_id, "error": {"code": _SERVER_ERROR, "message": message}}
        self._write(json.dumps(reply).encode() + b"\n")

    def _write(self, line: bytes) -> None:
        with self._writing:
            try:
                while line:
                    line = line[os.write(1, line) :]
            except ConnectionError:
                os._exit(0)


def _parse(line: bytes) -> "dict[str, Any]":
    """What is not a message goes on to the server, which answers it."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _id_of(message: "dict[str, Any]", key: str = "id") -> str | int | None:
    found = message.get(key)
    return found if isinstance(found, str | int) else None


def main(
    *, database: str | None = None, tools: str | None = None, name: str | None = None, read_only: bool = False
) -> int:
    try:
        options = {"tools": () if tools is None else sets.parse(tools), "name": name, "readOnly": read_only}
        origin.recover_identity()
        Relay(Home(database=database), options).run()
    except OrchestraError as error:
        print(f"orchestra mcp: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    return 0
