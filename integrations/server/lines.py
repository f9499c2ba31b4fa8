"""A client's socket as lines. Threads serve it, since a trip through the event loop outlasts most tools."""

import contextlib
import json
import socket
import threading

import anyio

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core.definition import Reply


class Lines:
    """A client that has gone shows as the end of the lines, and what is written to it is dropped."""

    def __init__(self, link: socket.socket) -> None:
        link.setblocking(True)
        # Set if the lines ended because one was too long.
        self.refusal: InvalidInput | None = None
        self._socket = link
        self._reader = link.makefile("rb")
        self._writing = threading.Lock()

    def read(self, limit: int) -> bytes | None:
        try:
            line = self._reader.readline(limit)
        except (OSError, ValueError):  # The second is how a file says that another thread has closed it.
            return None
        if line.endswith(b"\n"):
            return line
        if len(line) == limit:
            self.refusal = limits.frame_too_long(limit)
        return None

    def write(self, line: bytes) -> None:
        with self._writing, contextlib.suppress(ConnectionError):
            if not self._reader.closed:
                self._socket.sendall(line)

    def say(self, message: Reply) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    async def receive(self, limit: int) -> bytes | None:
        return await anyio.to_thread.run_sync(self.read, limit, abandon_on_cancel=True)

    async def send(self, message: Reply) -> None:
        await anyio.to_thread.run_sync(self.say, message, abandon_on_cancel=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # It wakes the threads that wait here, unless the client has.
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._writing:
            self._reader.close()
            self._socket.close()
