"""Plain tool calls, answered without the SDK, whose layers take longer than most tools do.

The SDK still rules on the protocol. It answers a session's first call, and only calls in the same envelope
go around it. Whatever looks unusual is left to it.
"""

from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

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
from orchestra.integrations.tools.definition import Reply

_RESERVED = "io.modelcontextprotocol/"
_PLAIN = {"name", "arguments", "_meta"}


class Shortcut:
    """Stands between a client's lines and the SDK, to which it is a file."""

    def __init__(self, connection: Connection, lines: Lines) -> None:
        self._connection = connection
        self._lines = lines
        self._running: dict[types.RequestId, Callable[[], None]] = {}
        # What the session's requests carry, and what its results do, whatever the tool.
        self._envelope: dict[str, Any] | None = None
        self._stamps: dict[str, Any] = {}

    async def learn(self, context: Context, call_next: CallNext) -> HandlerResult:
        """The SDK's middleware."""
        result = await call_next(context)
        if context.method == "tools/call" and context.params and isinstance(result, dict):
            self._envelope = _envelope(context.params.get("_meta") or {})
            self._stamps = {key: result[key] for key in ("_meta", "resultType") if key in result}
        return result

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._lines:
            if self._envelope is None or not self._take(line):
                yield line

    async def write(self, text: str) -> None:
        self._lines.put(text.encode())

    async def flush(self) -> None:
        await self._lines.flush()

    def _take(self, line: str) -> bool:
        try:
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError:
            return False
        match message:
            case types.JSONRPCRequest(method="tools/call", params=dict(params)) if self._is_plain(params):
                self._running[coerce_request_id(message.id)] = self._connection.start(
                    params["name"], params.get("arguments", {}), partial(self._answer, message.id)
                )
                return True
            case types.JSONRPCNotification(method="notifications/cancelled"):
                cancelled = cancelled_request_id_from_params(message.params)
                if cancelled is not None and (
                    abandon := self._running.pop(coerce_request_id(cancelled), None)
                ):
                    abandon()
        return False

    def _is_plain(self, params: Mapping[str, Any]) -> bool:
        meta = params.get("_meta", {})
        return (
            params.keys() <= _PLAIN
            and isinstance(params.get("name"), str)
            and isinstance(params.get("arguments", {}), dict)
            and isinstance(meta, dict)
            and _envelope(meta) == self._envelope
        )

    def _answer(self, request_id: types.RequestId, reply: Reply) -> None:
        self._running.pop(coerce_request_id(request_id), None)
        answer = {"jsonrpc": "2.0", "id": request_id, "result": replies.result(reply) | self._stamps}
        self._lines.put(to_json(answer, inf_nan_mode="null") + b"\n")


def _envelope(meta: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in meta.items() if key.startswith(_RESERVED)}
