"""A client's socket, read and written one line at a time."""

import asyncio
import contextlib
import json
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio
from anyio.abc import ByteReceiveStream
from anyio.streams.buffered import BufferedByteReceiveStream

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core.definition import Reply


@dataclass
class _Incoming(ByteReceiveStream):
    """anyio's own sockets would register with the event loop anew for each read."""

    reader: asyncio.StreamReader

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if data := await self.reader.read(max_bytes):
            return data
        raise anyio.EndOfStream

    async def aclose(self) -> None:
        """`Lines.over` closes the socket."""


class Lines:
    """When the client disconnects, the lines end and writes are dropped. The SDK uses this as a text file."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Set if the lines ended because one was too long.
        self.refusal: InvalidInput | None = None
        self._reader = BufferedByteReceiveStream(_Incoming(reader))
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
        try:
            if self._read_since_write > 2 * limits.CALLS_A_CONNECTION:
                # If the client reads no replies, stop reading its requests, so that replies cannot pile up.
                await self._writer.drain()
            return (await self._reader.receive_until(b"\n", limit)).decode(errors="replace")
        except anyio.DelimiterNotFound:
            self.refusal = limits.frame_too_long(limit)
            return None
        except (anyio.IncompleteRead, OSError):
            return None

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
