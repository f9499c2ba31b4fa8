"""One MCP session of the SDK for each connection."""

import json
from typing import Any, cast

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from orchestra.integrations.server.connection import Connection, Lines
from orchestra.integrations.tools.definition import Reply, Tool
from orchestra.integrations.tools.dispatch import offered
from orchestra.integrations.tools.identity import Bridge
from orchestra.integrations.tools.views import as_json
from orchestra.org.authority import Right
from orchestra.version import __version__

INSTRUCTIONS = """Orchestra runs tasks from a durable queue, each in its own git worktree.
1. submit_plan with `workers`, or enqueue_task and then spawn_workers.
2. wait_tasks, passing its `cursor` as `after`, until `settled`. Act on `needsYou`.
3. For a failure: explain_task, read_task_log, then retry_task with feedback.
4. read_task_diff shows a result. A done task's `commit` holds the work of all its dependencies.
Work goes on if you disconnect. Give a `requestId` to what you may need to repeat."""


async def serve(connection: Connection, socket: Lines) -> None:
    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        bridge = connection.bridge or Bridge()
        tools = await anyio.to_thread.run_sync(offered, connection.services, connection.origin, bridge)
        return types.ListToolsResult(tools=[_describe(tool) for tool in tools])

    async def call_tool(_context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        return _result(await connection.invoke(params.name, params.arguments or {}))

    server: Server[Any] = Server(
        "orchestra",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    lines = cast(anyio.AsyncFile[str], socket)
    async with stdio_server(lines, lines) as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def _describe(tool: Tool) -> types.Tool:
    reads_only = tool.right == Right.READ
    hints = types.ToolAnnotations(
        read_only_hint=reads_only, destructive_hint=None if reads_only else tool.destructive
    )
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.input_schema, annotations=hints
    )


def _result(reply: Reply) -> types.CallToolResult:
    text = as_json(reply)
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=text)]
    return types.CallToolResult(
        content=content, structured_content=json.loads(text), is_error="code" in reply
    )
