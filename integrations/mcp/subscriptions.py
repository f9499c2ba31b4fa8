"""Telling a client that resources have changed.

Nothing is queued. A subscriber keeps one mark for each resource, and compares them whenever its client has
taken the last notices. So a slow client costs no memory, and each look is under the scope of that moment.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable

import anyio
from mcp.shared.subscriptions import ResourcesListChanged, ResourceUpdated, ServerEvent, ToolsListChanged

from orchestra.errors import InvalidInput, OrchestraError
from orchestra.integrations.mcp import resources
from orchestra.integrations.mcp.resources import Mark
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.server.notifier import POLL_SECONDS, Notifier, wait_for_change
from orchestra.integrations.tools.core.call import Call
from orchestra.org.authority import Right

MOST_SUBSCRIPTIONS = 1000
LISTING = ResourcesListChanged()
TOOL_LIST = ToolsListChanged()

_LEAST_PAUSE_SECONDS = 0.05
_LIST_POLL_SECONDS = 30.0


class Subscriber:
    """A subscription's key is the event that it is sent."""

    def __init__(self, connection: Connection, notifier: Notifier) -> None:
        self._connection = connection
        self._notifier = notifier
        self._wake = asyncio.Event()
        self._marks: dict[ServerEvent, Mark] = {}

    async def add(self, key: ServerEvent, *, is_stale: bool = False) -> None:
        """Refuses what the caller cannot read. What `is_stale` gets a notice at once."""
        if key in self._marks:
            return
        if len(self._marks) >= MOST_SUBSCRIPTIONS:
            raise InvalidInput(f"A client may have {MOST_SUBSCRIPTIONS} subscriptions. End some first.")
        mark = await self._connection.look(lambda call: _mark(call, key))
        self._marks[key] = mark._replace(value=object()) if is_stale else mark
        self._wake.set()

    def remove(self, key: ServerEvent) -> None:
        self._marks.pop(key, None)
        self._wake.set()

    async def run(self, send: Callable[[ServerEvent], Awaitable[None]]) -> None:
        try:
            while True:
                self._notifier.listen(
                    self._wake, (one for mark in self._marks.values() for one in mark.topics)
                )
                only_lists = self._marks.keys() <= {LISTING, TOOL_LIST}
                await wait_for_change(self._wake, _LIST_POLL_SECONDS if only_lists else POLL_SECONDS)
                began = time.monotonic()
                changed = await self._changed()
                pause = max(_LEAST_PAUSE_SECONDS, 4 * (time.monotonic() - began))
                for key in changed:
                    await send(key)
                await anyio.sleep(min(pause, POLL_SECONDS))
        finally:
            self._notifier.listen(self._wake, ())

    async def _changed(self) -> list[ServerEvent]:
        keys = list(self._marks)
        try:
            now = await self._connection.look(lambda call: _readable(call, keys))
        except OrchestraError:
            # The token has ended or access is off. The client's next call is told so.
            return []
        changed = {key: mark for key, mark in now.items() if self._marks.get(key, mark) != mark}
        self._marks |= changed
        return list(changed)


def _mark(call: Call, key: ServerEvent) -> Mark:
    if isinstance(key, ResourceUpdated):
        return resources.mark(call, key.uri)
    if key == TOOL_LIST:
        return Mark([right for right in Right if call.caller.effective.has(right)], ())
    return resources.mark_listing(call)


def _readable(call: Call, keys: Iterable[ServerEvent]) -> dict[ServerEvent, Mark]:
    """The current marks. A resource that has left the caller's scope is skipped, and sends no notices."""
    marks = {}
    for key in keys:
        with contextlib.suppress(OrchestraError):
            marks[key] = _mark(call, key)
    return marks
