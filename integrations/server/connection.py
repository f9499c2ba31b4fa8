"""One client of the server."""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import anyio

from orchestra import limits
from orchestra.errors import Conflict, OrchestraError
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.server.reading import Job, read_requests
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import Reply, Tool
from orchestra.integrations.tools.core.dispatch import failure, invoke, offered, reader
from orchestra.integrations.tools.core.identity import McpClient

log = logging.getLogger("orchestra.server")

T = TypeVar("T")


@dataclass(frozen=True)
class Connection:
    services: Services
    origin: CallerContext
    # None for a command of the CLI.
    bridge: McpClient | None = None
    _under_way: set[threading.Event] = field(default_factory=set, init=False, compare=False)

    def job(
        self,
        name: str,
        arguments: Mapping[str, Any],
        abandoned: threading.Event,
        send: Callable[[Reply], None],
    ) -> Job:
        """A call for a thread to run and answer, since tools block. Setting `abandoned` cancels it."""
        call = self._admit(name, arguments, abandoned)

        def answer() -> None:
            send(call())
            abandoned.set()

        return answer

    async def invoke(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        call = self._admit(name, arguments, abandoned := threading.Event())
        try:
            return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
        finally:
            abandoned.set()
            self._under_way.discard(abandoned)

    async def look(self, read: Callable[[Call], T]) -> T:
        """Read something as this caller, who is identified anew."""
        return await anyio.to_thread.run_sync(
            lambda: read(reader(self.services, self.origin, self.bridge)), abandon_on_cancel=True
        )

    async def tools(self) -> list[Tool]:
        return await anyio.to_thread.run_sync(offered, self.services, self.origin, self.bridge or McpClient())

    async def serve_calls(self, lines: Lines) -> None:
        def sort(line: bytes) -> Job:
            request = json.loads(line)
            return self.job(request["tool"], request["arguments"], threading.Event(), lines.say)

        await read_requests(lines, sort)

    def close(self) -> None:
        for abandoned in self._under_way.copy():
            abandoned.set()

    def _admit(
        self, name: str, arguments: Mapping[str, Any], abandoned: threading.Event
    ) -> Callable[[], Reply]:
        if sum(not one.is_set() for one in self._under_way.copy()) >= limits.CALLS_A_CONNECTION:
            crowded = Conflict(
                f"This connection has reached the limit of {limits.CALLS_A_CONNECTION} calls at once. "
                "Wait for one to end."
            )
            return partial(failure, crowded)
        self._under_way.add(abandoned)
        return partial(self._call, name, arguments, abandoned)

    def _call(self, name: str, arguments: Mapping[str, Any], abandoned: threading.Event) -> Reply:
        try:
            return invoke(self.services, self.origin, name, arguments, abandoned, self.bridge)
        except Exception as error:
            log.exception("The tool %s crashed", name)
            where = self.services.orchestra.home.run_file("server.log")
            return failure(OrchestraError(f"{name} crashed ({type(error).__name__}). See {where}."))
        finally:
            self._under_way.discard(abandoned)
