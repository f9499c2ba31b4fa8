"""A client's socket, read and written one line at a time."""

import contextlib
import json
from collections.abc import AsyncIterator

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core.definition import Reply

_DISCONNECTED = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError)


class Lines:
    """When the client disconnects, the lines end and writes are dropped. The SDK uses this as a text file."""

    def __init__(self, stream: ByteStream) -> None:
        # Set if the lines ended because one was too long.
        self.refusal: InvalidInput | None = None
        self._stream = stream
        self._reader = BufferedByteReceiveStream(stream)
        self._writing = anyio.Lock(fast_acquire=True)
        self._read_since_write = 0

    async def receive(self, limit: int) -> str | None:
        self._read_since_write += 1
        if self._read_since_write > 2 * limits.CALLS_A_CONNECTION:
            # If the client reads no replies, stop reading its requests, so that replies cannot pile up.
            await self._writing.acquire()
            self._writing.release()
        try:
            return (await self._reader.receive_until(b"\n", limit)).decode(errors="replace")
        except anyio.DelimiterNotFound:
            self.refusal = limits.frame_too_long(limit)
            return None
        except _DISCONNECTED:
            return None

    async def __aiter__(self) -> AsyncIterator[str]:
        while (line := await self.receive(limits.FRAME_BYTES)) is not None:
            yield line

    async def send(self, message: Reply) -> None:
        await self.write(json.dumps(message) + "\n")

    async def write(self, text: str) -> None:
        async with self._writing:
            self._read_since_write = 0
            with contextlib.suppress(*_DISCONNECTED):
                await self._stream.send(text.encode())

    async def flush(self) -> None:
        """Do nothing, because `write` has no buffer."""
