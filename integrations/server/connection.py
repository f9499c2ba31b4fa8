"""One client of the server."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import anyio

from orchestra import limits
from orchestra.errors import Conflict, OrchestraError
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import Reply, Tool
from orchestra.integrations.tools.core.dispatch import failure, invoke, offered, reader
from orchestra.integrations.tools.core.identity import McpClient

log = logging.getLogger("orchestra.server")

T = TypeVar("T")

# Each call that waits holds a thread.
MOST_THREADS = limits.CONNECTIONS + 1000


class _ToolThreads:
    """anyio's threads would cost each call more turns of the event loop. Only that loop may use these."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(MOST_THREADS, "tool")
        self._free = asyncio.Semaphore(MOST_THREADS)

    async def run(self, call: Callable[[], T]) -> T:
        async with self._free:
            return await asyncio.get_running_loop().run_in_executor(self._pool, call)

    def shed_idle(self) -> None:
        """A pool never ends a thread, so it is replaced. Its busy threads end with their calls."""
        self._pool.shutdown(wait=False)
        self._pool = ThreadPoolExecutor(MOST_THREADS, "tool")


tool_threads = _ToolThreads()


@dataclass(frozen=True)
class Connection:
    services: Services
    context: CallerContext
    # None for the CLI and the page.
    client: McpClient | None = None
    _running: set[threading.Event] = field(default_factory=set, init=False, compare=False)

    async def invoke(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Run a tool in a thread, because tools block. Cancelling this tells the tool to stop waiting."""
        if len(self._running) >= limits.CALLS_A_CONNECTION:
            limit = f"This connection has reached the limit of {limits.CALLS_A_CONNECTION} calls at once."
            return failure(Conflict(f"{limit} Wait for one to end."))
        self._running.add(abandoned := threading.Event())
        call = partial(invoke, self.services, self.context, name, arguments, abandoned, self.client)
        try:
            return await tool_threads.run(call)
        except Exception as error:
            log.exception("The tool %s crashed", name)
            where = self.services.orchestra.home.run_file("server.log")
            return failure(OrchestraError(f"{name} crashed ({type(error).__name__}). See {where}."))
        finally:
            abandoned.set()
            self._running.discard(abandoned)

    async def look(self, read: Callable[[Call], T]) -> T:
        """Read something as this caller, who is identified anew."""
        return await anyio.to_thread.run_sync(
            lambda: read(reader(self.services, self.context, self.client)), abandon_on_cancel=True
        )

    async def tools(self) -> list[Tool]:
        return await anyio.to_thread.run_sync(
            offered, self.services, self.context, self.client or McpClient()
        )

    async def serve_calls(self, lines: Lines) -> None:
        """Answer the CLI's calls until it disconnects, and then cancel any that still run."""

        async def answer(request: Reply) -> None:
            await lines.send(await self.invoke(request["tool"], request["arguments"]))

        async with anyio.create_task_group() as calls:
            async for line in lines:
                calls.start_soon(answer, json.loads(line))
            calls.cancel_scope.cancel()
