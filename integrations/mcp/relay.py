"""`orchestra mcp`: passes lines between a client's stdio and the server's socket.

Each agent runs one, so it stays on the standard library and starts in a few milliseconds.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator

from orchestra import limits
from orchestra.errors import DaemonError, OrchestraError
from orchestra.home import Home
from orchestra.integrations import caller_context
from orchestra.integrations.mcp import early_replies
from orchestra.integrations.mcp.session_state import LISTEN, SessionState, is_replayed, replayed
from orchestra.integrations.server_connection import ServerConnection, greet
from orchestra.integrations.tools.core import sets
from orchestra.lazy import TYPE_CHECKING
from orchestra.workers.process.daemon import SERVER

if TYPE_CHECKING:
    from typing import Any

_SERVER_ERROR = -32000
_LOST = (
    "The Orchestra server restarted during this call. It may have taken effect: look before you repeat it."
)
# After its input ends, as in `echo ... | orchestra mcp`.
_LAST_REPLIES_SECONDS = 5
_SKIPPED_AT_ONCE = 1024 * 1024
# A server that is ready greets its client sooner than this.
_READY_SECONDS = 0.03
_MOST_HELD_LINES = 100
_RESUME_SECONDS = 0.5
_LONGEST_RESUME_SECONDS = 30


class Relay:
    def __init__(self, home: Home, options: "dict[str, Any]") -> None:
        self._home = home
        self._options = options
        self._address = home.socket_path(f"{SERVER.name}.sock")
        self._server: ServerConnection | None = None
        self._session_state = SessionState()
        self._pending: dict[str | int, dict[str, Any]] = {}
        self._changed = threading.Condition()
        self._connecting = threading.Lock()
        self._writing = threading.Lock()
        # The client's lines that wait for the first connection. None once they have been sent.
        self._held: list[bytes] | None = []
        self._holding = threading.Lock()

    def run(self) -> None:
        lines = self._client_lines()
        opening = threading.Thread(target=self._open, daemon=True)
        opening.start()
        opening.join(_READY_SECONDS)
        if opening.is_alive() and early_replies.are_known(self._home, self._options):
            self._answer_early(lines)
        opening.join()
        for line in lines:
            self._forward(line)
        with self._changed:
            self._changed.wait_for(lambda: len(self._pending) == len(self._listens()), _LAST_REPLIES_SECONDS)

    def _open(self) -> None:
        try:
            self._connected()
        except Exception as error:
            with self._holding:
                for message in map(_parse, self._held or ()):
                    if _is_request(message):
                        self._fail(message["id"], str(error))
                # The main thread may be waiting for input, where no exception can reach it.
                os._exit(_report(error))
        with self._holding:
            for line in self._held or ():
                self._forward(line)
            self._held = None

    def _answer_early(self, lines: Iterator[bytes]) -> None:
        """Until the server is ready. It then gets all these lines, in their order."""
        replies = early_replies.EarlyReplies(self._options)
        for line in lines:
            with self._holding:
                if self._held is None:
                    self._forward(line)
                    return
                message = _parse(line)
                if _is_request(message) and (result := replies.result_for(message)):
                    self._write(_line({"jsonrpc": "2.0", "id": message["id"], "result": result}))
                    message = replayed(message, f"early-{len(self._held)}")
                    self._session_state.note_answered(message, result)
                    line = _line(message)
                self._held.append(line)
                if len(self._held) >= _MOST_HELD_LINES:
                    return

    def _client_lines(self) -> Iterator[bytes]:
        while line := sys.stdin.buffer.readline(limits.FRAME_BYTES + 1):
            if len(line) > limits.FRAME_BYTES:
                # Its id could be anywhere in it, so the error has none, as for a line that is not JSON.
                self._fail(None, str(limits.frame_too_long(limits.FRAME_BYTES)))
                while line and not line.endswith(b"\n"):
                    line = sys.stdin.buffer.readline(_SKIPPED_AT_ONCE)
            elif line.strip():
                yield line.rstrip(b"\r\n") + b"\n"

    def _listens(self) -> "list[dict[str, Any]]":
        return [request for request in self._pending.values() if request["method"] == LISTEN]

    def _forward(self, line: bytes) -> None:
        message = _parse(line)
        method, request_id = message.get("method"), _id_of(message)
        if method == "notifications/cancelled" and isinstance(message.get("params"), dict):
            with self._changed:
                if (cancelled := _id_of(message["params"], "requestId")) is not None:
                    self._pending.pop(cancelled, None)
        while True:
            try:
                server = self._connected()
            except OrchestraError as error:
                if method and request_id is not None:
                    self._fail(request_id, str(error))
                return
            with self._changed:
                # A request is noted only while its server's end would still fail it.
                if server is self._server:
                    if method and request_id is not None:
                        self._pending[request_id] = message
                    self._session_state.note_sent(message)
                    break
        server.send(line)

    def _connected(self) -> ServerConnection:
        with self._connecting:
            if server := self._server:
                return server
            server = self._greet()
            with self._changed:
                self._session_state.channel_cursor = server.welcome.get("channelCursor")
                replay = self._session_state.replay(self._listens())
                self._server = server
            threading.Thread(target=self._pass_back, args=[server], daemon=True).start()
            for message in replay:
                server.send(_line(message))
            return server

    def _greet(self, tries: int = 3) -> ServerConnection:
        home, options = self._home, self._options | {"channelCursor": self._session_state.channel_cursor}
        try:
            return greet(home, SERVER.connect(home), caller_context.of_this_process(home), "mcp", **options)
        except DaemonError:
            if tries == 1:
                raise
        # A server that dies during one greeting may still take the next connection.
        return self._greet(tries - 1)

    def _pass_back(self, server: ServerConnection) -> None:
        while line := server.receive():
            message = _without_result(line) or _parse(line)
            request_id = None if "method" in message else _id_of(message)
            with self._changed:
                is_news = self._session_state.is_news(message)
                request = None if request_id is None else self._pending.get(request_id)
                if request and "result" in message:
                    self._session_state.note_granted(request)
                corrections = self._session_state.corrections(self._pending.values())
            if is_news:
                self._write(line)
            elif request and "error" in message:
                _report(DaemonError(f"The server refused {request['method']}: {message['error']['message']}"))
            for notice in corrections:
                self._write(_line(notice))
            if request:
                with self._changed:
                    # The client has its reply, and may have used the id again by now.
                    if self._pending.get(request["id"]) is request:
                        del self._pending[request["id"]]
                    self._changed.notify()
        with self._changed:
            # They are not sent again: nobody knows which of them took effect.
            for request_id in [key for key, request in self._pending.items() if request["method"] != LISTEN]:
                del self._pending[request_id]
                self._fail(request_id, _LOST)
            self._server = None
            server.close()
            self._changed.notify()
        self._resume()

    def _resume(self) -> None:
        """A client that only listens sends nothing that would reconnect it.

        A server that crashed has left its socket, and is started again. One that was stopped is waited for.
        """
        pause = _RESUME_SECONDS
        while True:
            time.sleep(pause)
            with self._changed:
                if self._server or not (self._session_state.awaits_notices or self._listens()):
                    return
            if os.path.exists(self._address):
                try:
                    self._connected()
                    return
                except OrchestraError as error:
                    _report(error)
                    pause = min(2 * pause, _LONGEST_RESUME_SECONDS)

    def _fail(self, request_id: str | int | None, message: str) -> None:
        if not is_replayed(request_id):
            error = {"code": _SERVER_ERROR, "message": message}
            self._write(_line({"jsonrpc": "2.0", "id": request_id, "error": error}))

    def _write(self, line: bytes) -> None:
        with self._writing:
            try:
                while line:
                    line = line[os.write(1, line) :]
            except ConnectionError:
                os._exit(0)


def _report(error: Exception) -> int:
    """Print an error, and return its exit code."""
    print(f"orchestra mcp: {error}", file=sys.stderr, flush=True)
    return error.exit_code if isinstance(error, OrchestraError) else 1


def _line(message: "dict[str, Any]") -> bytes:
    return json.dumps(message).encode() + b"\n"


def _parse(line: bytes) -> "dict[str, Any]":
    """What is not a message goes on to the server, which answers it."""
    try:
        message = json.loads(line.decode())
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _without_result(line: bytes) -> "dict[str, Any]":
    """Parse a reply's id without its result, which can be large. Ours put the id first."""
    front = _parse(line[:end] + b',"result":0}') if (end := line.find(b',"result":', 0, 200)) > 0 else {}
    return front if "id" in front and not is_replayed(front["id"]) else {}


def _is_request(message: "dict[str, Any]") -> bool:
    return "method" in message and _id_of(message) is not None


def _id_of(message: "dict[str, Any]", key: str = "id") -> str | int | None:
    found = message.get(key)
    return found if isinstance(found, str | int) else None


def main(
    *,
    database: str | None = None,
    tools: str | None = None,
    name: str | None = None,
    read_only: bool = False,
    channel: bool = False,
) -> int:
    try:
        chosen = () if tools is None else sets.parse(tools)
        if name is not None:  # The server would refuse it only after the relay's handshake.
            limits.check_name("A client's name", name)
        options = {"tools": chosen, "name": name, "readOnly": read_only, "channel": channel}
        caller_context.recover_identity()
        Relay(Home(database=database), options).run()
    except OrchestraError as error:
        return _report(error)
    except KeyboardInterrupt:
        return 130
    return 0
