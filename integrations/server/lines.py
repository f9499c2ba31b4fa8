"""A client's socket, read and written one line at a time."""

import asyncio
import contextlib
import json
import socket
from collections.abc import AsyncIterator

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core.definition import Reply


class Lines:
    """When the client disconnects, the lines end and writes are dropped. The SDK uses this as a text file."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Set if the lines ended because one was too long.
        self.refusal: InvalidInput | None = None
        self._reader = reader
        self._writer = writer
        self._read_since_write = 0

    @classmethod
    @contextlib.asynccontextmanager
    async def over(cls, link: socket.socket) -> AsyncIterator["Lines"]:
        """The socket is closed at the end."""
        reader, writer = await asyncio.open_unix_connection(sock=link)
        # So that a write lasts until all of it has been sent.
        writer.transport.set_write_buffer_limits(0)
        try:
            yield cls(reader, writer)
        finally:
            writer.transport.abort()
            with contextlib.suppress(OSError):
                await writer.wait_closed()

    async def receive(self, limit: int) -> str | None:
        self._read_since_write += 1
        line = bytearray()
        try:
            if self._read_since_write > 2 * limits.CALLS_A_CONNECTION:
                # If the client reads no replies, stop reading its requests, so that replies cannot pile up.
                await self._writer.drain()
            while not line.endswith(b"\n") and len(line) <= limit:
                line += await self._next_part()
        except (asyncio.IncompleteReadError, OSError):
            return None
        if len(line) > limit + line.endswith(b"\n"):
            self.refusal = limits.frame_too_long(limit)
            return None
        return line[:-1].decode(errors="replace")

    async def _next_part(self) -> bytes:
        try:
            return await self._reader.readuntil(b"\n")
        except asyncio.LimitOverrunError as long:
            return await self._reader.readexactly(long.consumed)

    async def __aiter__(self) -> AsyncIterator[str]:
        while (line := await self.receive(limits.FRAME_BYTES)) is not None:
            yield line

    async def send(self, message: Reply) -> None:
        await self.write(json.dumps(message) + "\n")

    async def write(self, text: str) -> None:
        """The text is sent whole, even if this is cancelled."""
        if not self._writer.is_closing():
            self._writer.write(text.encode())
            with contextlib.suppress(OSError):
                await self._writer.drain()
                self._read_since_write = 0

    async def flush(self) -> None:
        """Do nothing, because `write` waits until its text is sent."""
