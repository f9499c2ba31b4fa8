"""Plain tool calls, answered without the SDK, whose layers take longer than most tools do.

The SDK still rules on the protocol. It answers a session's first call, and only calls in the same envelope
go around it. Whatever looks unusual is left to it.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

import anyio
import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.jsonrpc_dispatcher import cancelled_request_id_from_params
from pydantic import ValidationError
from pydantic_core import to_json

from orchestra.integrations.mcp import replies
from orchestra.integrations.mcp.service import Context
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.server.reading import Job, read_requests
from orchestra.integrations.tools.core.definition import Reply

_RESERVED = "io.modelcontextprotocol/"
_PLAIN = {"name", "arguments", "_meta"}


class Shortcut:
    """Stands between a client's lines and the SDK, to which it is a file."""

    def __init__(self, connection: Connection, lines: Lines) -> None:
        self._connection = connection
        self._lines = lines
        self._running: dict[types.RequestId, threading.Event] = {}
        self._loop = asyncio.get_running_loop()
        # The lines that are left to the SDK, and None at their end.
        self._left: asyncio.Queue[bytes | None] = asyncio.Queue()
        # What the session's requests carry, and what its results do, whatever the tool.
        self._envelope: dict[str, Any] | None = None
        self._stamps: dict[str, Any] = {}

    async def learn(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """The SDK's middleware."""
        result = await call_next(ctx)
        if ctx.method == "tools/call" and ctx.params and isinstance(result, dict):
            self._stamps = {key: result[key] for key in ("_meta", "resultType") if key in result}
            self._envelope = _envelope(ctx.params.get("_meta") or {})
        return result

    async def __aiter__(self) -> AsyncIterator[str]:
        while (line := await self._left.get()) is not None:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        await anyio.to_thread.run_sync(self._lines.write, text.encode(), abandon_on_cancel=True)

    async def flush(self) -> None:
        """`write` holds nothing back."""

    async def read(self) -> None:
        """Until the client's lines end, and with them the SDK's."""
        await read_requests(self._lines, self._sort)
        self._left.put_nowait(None)

    def _sort(self, line: bytes) -> Job | None:
        match self._envelope is not None and _parse(line):
            case types.JSONRPCRequest(method="tools/call", params=dict(asked), id=request_id):
                if self._is_plain(asked):
                    abandoned = self._running[coerce_request_id(request_id)] = threading.Event()
                    send = partial(self._answer, request_id, abandoned)
                    return self._connection.job(asked["name"], asked.get("arguments", {}), abandoned, send)
            case types.JSONRPCNotification(method="notifications/cancelled", params=params):
                cancelled = cancelled_request_id_from_params(params)
                if cancelled is not None and (running := self._running.get(coerce_request_id(cancelled))):
                    running.set()
        self._loop.call_soon_threadsafe(self._left.put_nowait, line)
        return None

    def _is_plain(self, params: Mapping[str, Any]) -> bool:
        meta = params.get("_meta", {})
        return (
            params.keys() <= _PLAIN
            and isinstance(params.get("name"), str)
            and isinstance(params.get("arguments", {}), dict)
            and isinstance(meta, dict)
            and _envelope(meta) == self._envelope
        )

    def _answer(self, request_id: types.RequestId, abandoned: threading.Event, reply: Reply) -> None:
        self._running.pop(coerce_request_id(request_id), None)
        if not abandoned.is_set():
            answer = {"jsonrpc": "2.0", "id": request_id, "result": replies.result(reply) | self._stamps}
            self._lines.write(to_json(answer, inf_nan_mode="null") + b"\n")


def _parse(line: bytes) -> types.JSONRPCMessage | None:
    """None for what the SDK will refuse."""
    try:
        return types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValidationError:
        return None


def _envelope(meta: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in meta.items() if key.startswith(_RESERVED)}
