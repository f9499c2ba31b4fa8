"""Calling a tool by name: authenticate, check the right, parse the arguments, shape the reply."""

import threading
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from orchestra.errors import NotFound, OrchestraError, did_you_mean
from orchestra.integrations.origin import Origin
from orchestra.integrations.tools.call import Call, Services
from orchestra.integrations.tools.definition import TOOLS, Reply, Tool
from orchestra.org import tokens
from orchestra.org.authority import Caller

# Cheapest first: a command that finds its tool early does not import the rest.
_MODULES = ("queue", "tasks", "status", "results", "plans", "workers", "panes", "database")


def all_tools() -> dict[str, Tool]:
    for module in _MODULES:
        import_module(f"{__package__}.{module}")
    return TOOLS


def find_tool(name: str) -> Tool:
    for module in _MODULES:
        if name not in TOOLS:
            import_module(f"{__package__}.{module}")
    if name not in TOOLS:
        raise NotFound(f"There is no tool {name!r}.{did_you_mean(name, TOOLS)}")
    return TOOLS[name]


def identify(services: Services, origin: Origin) -> Caller:
    """Checked on every call, so that a token which has ended stops working at once."""
    return services.orchestra.database.read(tokens.authenticate, services.root_token, origin.token)


def invoke(
    services: Services,
    origin: Origin,
    name: str,
    arguments: Mapping[str, Any],
    abandoned: threading.Event | None = None,
) -> Reply:
    try:
        tool = find_tool(name)
        caller = identify(services, origin)
        caller.require(tool.right, name)
        call = Call(services, name, caller, Path(origin.cwd), origin.env, abandoned or threading.Event())
        return {"ok": True, **tool.function(call, **tool.parse(arguments))}
    except OrchestraError as error:
        return failure(error)
    except OSError as error:
        return failure(OrchestraError(f"{name} failed: {error}"))


def failure(error: OrchestraError) -> Reply:
    return {"ok": False, "code": error.code, "error": str(error)}
