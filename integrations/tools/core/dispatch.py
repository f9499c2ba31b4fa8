"""Calling a tool by name: authenticate, check the right, parse the arguments, shape the reply."""

import json
import pkgutil
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from orchestra.errors import NotFound, OrchestraError, StoreError, Unauthenticated, did_you_mean
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.tools.core import concise, sandboxed
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import REPLY_CHARACTERS, TOOLS, Reply, Tool
from orchestra.integrations.tools.core.identity import READ_ONLY, Disabled, McpClient, identify
from orchestra.org.authority import Caller, Right

# A command that finds its tool among the first does not import the rest.
_FIRST = (
    *("tasks.queue", "tasks.control", "tasks.overviews", "tasks.results", "tasks.landing", "tasks.plans"),
    *("tasks.workers", "panes.lifecycle", "panes.restarts"),
)
_OTHERS = (
    f"{group}.{found.name}"
    for group in ("tasks", "panes", "org", "admin")
    for found in pkgutil.iter_modules([str(Path(__file__).parent.with_name(group))])
)
_MODULES = [f"orchestra.integrations.tools.{name}" for name in (*_FIRST, *_OTHERS)]

_as_path = lru_cache(maxsize=256)(Path)

# As in hyperpanes.
_WITHOUT_OK = ("control_status", "list_layouts", "validate_workspace")


def all_tools() -> dict[str, Tool]:
    for module in _MODULES:
        import_module(module)
    return TOOLS


def find_tool(name: str) -> Tool:
    for module in _MODULES:
        if name not in TOOLS:
            import_module(module)
    if name not in TOOLS:
        raise NotFound(f"There is no tool {name!r}.{did_you_mean(name, TOOLS)}")
    return TOOLS[name]


def invoke(
    services: Services,
    context: CallerContext,
    name: str,
    arguments: Mapping[str, Any],
    abandoned: threading.Event | None = None,
    client: McpClient | None = None,
) -> Reply:
    try:
        tool = find_tool(name)
    except NotFound as error:
        return failure(error)
    reply = _invoke(services, context, tool, arguments, abandoned or threading.Event(), client)
    return _fit_errors(concise.reply(name, reply)) if client and client.is_concise(tool) else reply


def _invoke(
    services: Services,
    context: CallerContext,
    tool: Tool,
    arguments: Mapping[str, Any],
    abandoned: threading.Event,
    client: McpClient | None,
) -> Reply:
    name = tool.name
    try:
        caller = identify(services, context, client)
        sandboxed.require(caller, name, arguments)
        if client and not client.serves(tool, caller):
            raise _not_served(tool)
        caller.require(tool.right, name)
        call = _call(services, name, caller, context, abandoned)
        if client and client.is_concise(tool):
            call = replace(call, is_concise=True)
        reply = tool.function(call, **tool.parse(arguments))
        return reply if name in _WITHOUT_OK else _fit_errors({"ok": True, **reply})
    except OrchestraError as error:
        if name == "control_status" and isinstance(error, Disabled | Unauthenticated | StoreError):
            return {"available": False, "reason": str(error)}
        return failure(error)
    except OSError as error:
        return failure(OrchestraError(f"{name} failed: {error}"))


def reader(services: Services, context: CallerContext, client: McpClient | None) -> Call:
    """A call for reading outside any tool, as resources and notices do."""
    caller = identify(services, context, client)
    caller.require(Right.READ, "Reading")
    return _call(services, "Reading", caller, context, threading.Event())


def _call(
    services: Services, name: str, caller: Caller, context: CallerContext, abandoned: threading.Event
) -> Call:
    if caller.authority.is_sandboxed:  # Ignore the directory that it reports, which could name any file.
        return Call(services, name, caller, Path("/"), {}, abandoned)
    return Call(services, name, caller, _as_path(context.cwd), context.env, abandoned)


def offered(services: Services, context: CallerContext, client: McpClient) -> list[Tool]:
    """The tools that this caller may call over MCP now."""
    try:
        caller = identify(services, context, client)
    except OrchestraError:
        # Clients hide why a listing failed. The first call will say it to the agent.
        caller = Caller(narrowing=(READ_ONLY,) if client.read_only else ())
    served = (tool for tool in all_tools().values() if client.serves(tool, caller))
    return [
        tool for tool in served if caller.effective.has(tool.right) and sandboxed.may_call(caller, tool.name)
    ]


def _not_served(tool: Tool) -> NotFound:
    if tool.tool_set is None:
        return NotFound(
            f"{tool.name} is not served over MCP. A person does that with the `orchestra` command."
        )
    return NotFound(
        f"{tool.name} is in the set '{tool.tool_set}', which this connection is not served. "
        f"Add {tool.tool_set} to `orchestra mcp --tools`."
    )


def failure(error: OrchestraError) -> Reply:
    return _fit_errors({"ok": False, "code": error.code, "error": str(error)})


def _fit_errors(reply: Reply) -> Reply:
    """An error may quote input of any size. Its start has the cause and its end the fix, so both are kept."""
    if reply["ok"]:
        return reply
    for field in ("error", "reason"):
        if isinstance(whole := reply.get(field), str):
            kept = min(len(whole), REPLY_CHARACTERS) // 2
            while kept > 100 and len(json.dumps(reply)) > REPLY_CHARACTERS:
                kept = kept * 3 // 4
                reply[field] = f"{whole[:kept]} [{len(whole) - 2 * kept} characters cut] {whole[-kept:]}"
    return reply
