"""The MCP session of one relay."""

from dataclasses import dataclass
from typing import cast

import anyio
from anyio.abc import ObjectSendStream
from mcp.server.context import CallNext, HandlerResult
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from orchestra.integrations.mcp import channel
from orchestra.integrations.mcp.service import Context, Service
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.server.notifier import Notifier


@dataclass
class _Outgoing(ObjectSendStream[SessionMessage]):
    """Writes the SDK's messages at once. Its own stream would hand each to another task first."""

    lines: Lines

    async def send(self, item: SessionMessage) -> None:
        await self.lines.write(item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n")

    async def aclose(self) -> None:
        """The socket is closed by whoever accepted it."""


async def serve(
    connection: Connection, notifier: Notifier, lines: Lines, channel_cursor: int | None, *, is_resumed: bool
) -> None:
    """With a `channel_cursor`, the events after it are announced once the client has opened its session."""
    opened = anyio.Event()

    async def note_opening(ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method not in ("initialize", "server/discover"):
            opened.set()
        return await call_next(ctx)

    async def announce(cursor: int) -> None:
        if not is_resumed:
            await opened.wait()
        await channel.announce(connection, notifier, lines, cursor)

    file = cast(anyio.AsyncFile[str], lines)
    async with anyio.create_task_group() as jobs, stdio_server(file, file) as (reading, refusals), refusals:
        service = Service(
            lambda _: connection, notifier, jobs, None if channel_cursor is None else channel.CAPABILITY
        )
        if channel_cursor is not None:
            service.middleware.append(note_opening)
            jobs.start_soon(announce, channel_cursor)
        await service.run(reading, _Outgoing(lines), service.create_initialization_options())
        jobs.cancel_scope.cancel()
