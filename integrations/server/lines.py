"""A client's socket as lines of text."""

import asyncio
import contextlib
import json
from typing import Self

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.definition import Reply
from orchestra.workers.panes.protocol import PIECE_BYTES, read_in_small_pieces


class Lines:
    """A client that has gone shows as the end of the lines, and what is written to it is dropped."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Set if the lines ended because one was too long.
        self.refusal: InvalidInput | None = None
        self._reader = reader
        self._writer = writer
        self._unread = bytearray()
        read_in_small_pieces(writer)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if (line := await self.read(limits.FRAME_BYTES)) is None:
            raise StopAsyncIteration
        return line

    async def read(self, limit: int) -> str | None:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            if (searched := len(self._unread)) >= limit:
                self.refusal = limits.frame_too_long(limit)
                return None
            try:
                chunk = await self._reader.read(PIECE_BYTES)
            except ConnectionError:
                return None
            if not chunk:
                return None
            self._unread += chunk
        line = self._unread[:end].decode(errors="replace")
        del self._unread[: end + 1]
        return line

    def put(self, line: bytes) -> None:
        """Write without waiting for the client to read."""
        if not self._writer.is_closing():
            self._writer.write(line)

    async def flush(self) -> None:
        """Wait until the client has read most of what was put."""
        with contextlib.suppress(ConnectionError):
            await self._writer.drain()

    async def send(self, message: Reply) -> None:
        self.put(json.dumps(message).encode() + b"\n")
        await self.flush()
