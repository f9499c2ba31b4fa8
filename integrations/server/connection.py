"""One client of the server, and the threads in which its calls run."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio

from orchestra import limits
from orchestra.errors import Conflict, OrchestraError
from orchestra.integrations.origin import Origin
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.tools.call import Call, Services
from orchestra.integrations.tools.definition import Reply, Tool
from orchestra.integrations.tools.dispatch import failure, invoke, offered, reader
from orchestra.integrations.tools.identity import Bridge

log = logging.getLogger("orchestra.server")

T = TypeVar("T")

# Tools block, so each call holds a thread.
MOST_CALLS = 1000
_THREADS = ThreadPoolExecutor(MOST_CALLS, "call")


@dataclass(frozen=True)
class Connection:
    services: Services
    origin: Origin
    # None for a command of the CLI.
    bridge: Bridge | None = None
    # For each call, the event that tells its thread to stop waiting.
    _under_way: set[threading.Event] = field(default_factory=set, init=False, compare=False)

    def start(
        self, name: str, arguments: Mapping[str, Any], deliver: Callable[[Reply], None]
    ) -> Callable[[], None]:
        """Begin a call, whose reply `deliver` gets later in the event loop. Gives a way to abandon it."""
        loop, abandoned = asyncio.get_running_loop(), threading.Event()

        def abandon() -> None:
            abandoned.set()
            self._under_way.discard(abandoned)

        def finish(reply: Reply) -> None:
            if not abandoned.is_set():
                abandon()
                deliver(reply)

        def run() -> None:
            reply = self._call(name, arguments, abandoned)
            if not abandoned.is_set():
                loop.call_soon_threadsafe(finish, reply)

        if len(self._under_way) < limits.CALLS_A_CONNECTION:
            self._under_way.add(abandoned)
            _THREADS.submit(run)
        else:
            loop.call_soon(finish, failure(_crowded()))
        return abandon

    async def invoke(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        replies: asyncio.Queue[Reply] = asyncio.Queue()
        abandon = self.start(name, arguments, replies.put_nowait)
        try:
            return await replies.get()
        finally:
            abandon()

    def close(self) -> None:
        """Abandon the calls that are under way."""
        while self._under_way:
            self._under_way.pop().set()

    async def look(self, read: Callable[[Call], T]) -> T:
        """Read something as this caller, who is identified anew."""
        return await anyio.to_thread.run_sync(
            lambda: read(reader(self.services, self.origin, self.bridge)), abandon_on_cancel=True
        )

    async def tools(self) -> list[Tool]:
        return await anyio.to_thread.run_sync(offered, self.services, self.origin, self.bridge or Bridge())

    async def serve_calls(self, lines: Lines) -> None:
        async def answer(request: dict[str, Any]) -> None:
            await lines.send(await self.invoke(request["tool"], request["arguments"]))

        async with anyio.create_task_group() as calls:
            async for line in lines:
                calls.start_soon(answer, json.loads(line))
            calls.cancel_scope.cancel()

    def _call(self, name: str, arguments: Mapping[str, Any], abandoned: threading.Event) -> Reply:
        try:
            return invoke(self.services, self.origin, name, arguments, abandoned, self.bridge)
        except Exception as error:
            log.exception("The tool %s crashed", name)
            where = self.services.orchestra.home.run_file("server.log")
            return failure(OrchestraError(f"{name} crashed ({type(error).__name__}). See {where}."))


def _crowded() -> Conflict:
    return Conflict(
        f"This connection has reached the limit of {limits.CALLS_A_CONNECTION} calls at once. "
        "Wait for one to end."
    )
