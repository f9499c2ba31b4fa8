"""The tool reference: `python -m orchestra.integrations.mcp.reference > docs/reference/tools.md`."""

import json
from collections.abc import Iterator
from typing import Any

from orchestra.integrations.tools.core import sets
from orchestra.integrations.tools.core.definition import Tool
from orchestra.integrations.tools.core.dispatch import all_tools

_INTRODUCTION = """# Tools

This page is generated: `python -m orchestra.integrations.mcp.reference > docs/reference/tools.md`.

Call a tool over [MCP](mcp.md), or with `orchestra call TOOL JSON`. Times are in milliseconds. An argument in
**bold** is required, and an unknown one is refused. Each tool needs one right of the caller's token.
"""


def render() -> str:
    tools = sorted(all_tools().values(), key=lambda tool: tool.name)
    lines = [_INTRODUCTION, "| Set or preset | Tools |", "| --- | --- |"]
    for choice in (*sets.PRESETS, *sets.SETS):
        names = [one.name for one in tools if one.tool_set and sets.include([choice], one.name, one.tool_set)]
        if names:
            lines.append(f"| `{choice}` | {', '.join(f'[{name}](#{name})' for name in names)} |")
    for tool_set in (*sets.SETS, None):
        if members := [tool for tool in tools if tool.tool_set == tool_set]:
            lines += ["", f"## The set `{tool_set}`" if tool_set else "## Only for `orchestra call`"]
            lines += [line for tool in members for line in _section(tool)]
    return "\n".join(lines) + "\n"


def _section(tool: Tool) -> list[str]:
    needs = f"Needs `{tool.right}`{', and is destructive' if tool.destructive else ''}."
    rows = list(_rows(tool.input_schema))
    table = ["", "| Argument | Type | Default | Notes |", "| --- | --- | --- | --- |", *rows] if rows else []
    return ["", f"### {tool.name}", "", f"{_escaped(tool.description)} {needs}", *table]


def _rows(schema: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, argument in schema.get("properties", {}).items():
        shown = f"**`{prefix}{name}`**" if name in schema.get("required", ()) else f"`{prefix}{name}`"
        default = f"`{json.dumps(argument['default'])}`" if "default" in argument else ""
        yield f"| {shown} | {_type(argument)} | {default} | {_escaped(argument.get('description', ''))} |"
        yield from _rows(argument, f"{prefix}{name}.")
        yield from _rows(argument.get("items", {}), f"{prefix}{name}[].")


def _type(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if schema.get("items"):
        return f"list of {_type(schema['items'])}"
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "&lt;"}
    bounds = (f"{sign} {schema[key]}" for key, sign in signs.items() if key in schema)
    return f"{schema.get('type', 'any')} {', '.join(bounds)}".strip()


def _escaped(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|").replace("<", "&lt;")


if __name__ == "__main__":
    print(render(), end="")
