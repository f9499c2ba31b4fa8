"""Importing what needs the MCP SDK. That takes a second, which a server that only serves the CLI saves."""

import threading
from importlib import import_module
from types import ModuleType

import anyio

# The SDK's modules import each other in circles, which fails when two threads enter them at once.
_ONE_AT_A_TIME = threading.Lock()


async def load(module: str) -> ModuleType:
    def in_turn() -> ModuleType:
        with _ONE_AT_A_TIME:
            return import_module(module)

    return await anyio.to_thread.run_sync(in_turn)
