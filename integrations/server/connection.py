"""One client of the server's socket."""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from orchestra import limits
from orchestra.errors import Conflict, InvalidInput, OrchestraError
from orchestra.integrations.origin import Origin
from orchestra.integrations.tools.call import Call, Services
from orchestra.integrations.tools.definition import Reply, Tool
from orchestra.integrations.tools.dispatch import failure, invoke, offered, reader
from orchestra.integrations.tools.identity import Bridge

log = logging.getLogger("orchestra.server")

T = TypeVar("T")

_GONE = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError)


class Lines:
    """A socket as lines of text, with the methods that the MCP SDK asks of a file."""

    def __init__(self, stream: ByteStream) -> None:
        # Set if the lines ended because one was too long.
        self.refusal: InvalidInput | None = None
        self._stream = stream
        self._buffered = BufferedByteReceiveStream(stream)
        self._writing = anyio.Lock(fast_acquire=True)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if (line := await self.read(limits.FRAME_BYTES)) is None:
            raise StopAsyncIteration
        return line

    async def read(self, limit: int) -> str | None:
        try:
            return (await self._buffered.receive_until(b"\n", limit)).decode(errors="replace")
        except anyio.DelimiterNotFound:
            self.refusal = limits.frame_too_long(limit)
            return None
        except _GONE:
            return None

    async def write(self, text: str) -> None:
        """A client that has gone shows as the end of the lines."""
        try:
            async with self._writing:
                await self._stream.send(text.encode())
        except _GONE:
            return

    async def flush(self) -> None:
        """`write` holds nothing back."""

    async def send(self, message: Reply) -> None:
        await self.write(json.dumps(message) + "\n")


@dataclass(frozen=True)
class Connection:
    services: Services
    origin: Origin
    # None for a command of the CLI.
    bridge: Bridge | None = None
    _under_way: set[threading.Event] = field(default_factory=set, init=False, compare=False)

    async def invoke(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Tools block, so each runs in a thread. One whose caller has gone is told to stop waiting."""
        if len(self._under_way) >= limits.CALLS_A_CONNECTION:
            return failure(
                Conflict(
                    f"This connection has reached the limit of {limits.CALLS_A_CONNECTION} calls at once. "
                    "Wait for one to end."
                )
            )
        self._under_way.add(abandoned := threading.Event())
        try:
            call = partial(invoke, self.services, self.origin, name, arguments, abandoned, self.bridge)
            return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
        except Exception as error:
            log.exception("The tool %s crashed", name)
            where = self.services.orchestra.home.run_file("server.log")
            return failure(OrchestraError(f"{name} crashed ({type(error).__name__}). See {where}."))
        finally:
            abandoned.set()
            self._under_way.remove(abandoned)

    async def look(self, read: Callable[[Call], T]) -> T:
        """Read something as this caller, who is identified anew."""
        return await anyio.to_thread.run_sync(
            lambda: read(reader(self.services, self.origin, self.bridge)), abandon_on_cancel=True
        )

    async def tools(self) -> list[Tool]:
        return await anyio.to_thread.run_sync(offered, self.services, self.origin, self.bridge or Bridge())

    async def serve_calls(self, lines: Lines) -> None:
        async def answer(request: dict[str, Any]) -> None:
            await lines.send(await self.invoke(request["tool"], request["arguments"]))

        async with anyio.create_task_group() as calls:
            async for line in lines:
                calls.start_soon(answer, json.loads(line))
            calls.cancel_scope.cancel()
