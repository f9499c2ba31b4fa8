"""Our tools and their replies, in MCP's forms."""

import os
from typing import Any

import mcp_types as types
from pydantic_core import from_json

from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.definition import Reply, Tool
from orchestra.integrations.tools.core.views import as_json
from orchestra.org.authority import Right
from orchestra.version import __version__


def describe(tool: Tool) -> types.Tool:
    reads_only = tool.right == Right.READ
    hints = types.ToolAnnotations(
        read_only_hint=reads_only,
        destructive_hint=None if reads_only else tool.destructive,
        # A program that is started or typed into can reach anything.
        open_world_hint=tool.right in (Right.SPAWN, Right.INPUT) or tool.tool_set in ("github", "browser"),
    )
    return types.Tool(
        name=tool.name, description=tool.description, input_schema=tool.input_schema, annotations=hints
    )


def instance(services: Services) -> dict[str, Any]:
    """A reply's `_meta`, by which a client with several Orchestras tells which one answered."""
    return {"orchestra/instance": {"site": services.site, "pid": os.getpid(), "version": __version__}}


def result(reply: Reply) -> types.CallToolResult:
    images = []
    if image := reply.get("image"):
        images.append(types.ImageContent(data=image["data"], mime_type=image["mimeType"]))
        reply = reply | {"image": {key: value for key, value in image.items() if key != "data"}}
    text = as_json(reply)
    return types.CallToolResult(
        content=[types.TextContent(text=text), *images],
        structured_content=from_json(text),
        # A soft failure, such as a refusal to type, has no code.
        is_error=reply.get("ok") is False and "code" in reply,
    )
