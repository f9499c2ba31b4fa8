"""Telling a client that resources have changed.

Nothing is queued. A subscriber keeps one mark for each resource, and compares them whenever its client has
taken the last notices. So a slow client costs no memory, and each look is under the scope of that moment.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable

import anyio
from mcp.shared.subscriptions import ResourcesListChanged, ResourceUpdated, ServerEvent

from orchestra.errors import InvalidInput, OrchestraError
from orchestra.integrations.mcp import resources
from orchestra.integrations.mcp.resources import Mark
from orchestra.integrations.server.bells import Bells
from orchestra.integrations.server.connection import Connection
from orchestra.integrations.tools.call import Call

MOST_SUBSCRIPTIONS = 1000
# Stands for the list of resources, where a URI is expected.
LISTING = None
Key = str | None

_LEAST_PAUSE_SECONDS = 0.05
# Not every change rings: a claim does not, nor does a delay that runs out.
_LOOK_ANYWAY_SECONDS = 2.0
_LIST_ANYWAY_SECONDS = 30.0


class Subscriber:
    def __init__(self, connection: Connection, bells: Bells) -> None:
        self._connection = connection
        self._bells = bells
        self._bell = asyncio.Event()
        self._marks: dict[Key, Mark] = {}

    async def add(self, key: Key, *, is_stale: bool = False) -> None:
        """Refuses what the caller cannot read. What `is_stale` gets a notice at once."""
        if key in self._marks:
            return
        if len(self._marks) >= MOST_SUBSCRIPTIONS:
            raise InvalidInput(f"A client may have {MOST_SUBSCRIPTIONS} subscriptions. End some first.")
        mark = await self._connection.look(lambda call: _mark(call, key))
        self._marks[key] = mark._replace(value=object()) if is_stale else mark
        self._bell.set()

    def remove(self, key: Key) -> None:
        self._marks.pop(key, None)
        self._bell.set()

    async def run(self, send: Callable[[ServerEvent], Awaitable[None]]) -> None:
        try:
            while True:
                self._bells.tune(self._bell, (one for mark in self._marks.values() for one in mark.topics))
                with anyio.move_on_after(_LOOK_ANYWAY_SECONDS if any(self._marks) else _LIST_ANYWAY_SECONDS):
                    await self._bell.wait()
                self._bell.clear()
                began = time.monotonic()
                changed = await self._changed()
                pause = max(_LEAST_PAUSE_SECONDS, 4 * (time.monotonic() - began))
                for key in changed:
                    await send(ResourcesListChanged() if key is None else ResourceUpdated(uri=key))
                await anyio.sleep(min(pause, _LOOK_ANYWAY_SECONDS))
        finally:
            self._bells.tune(self._bell, ())

    async def _changed(self) -> list[Key]:
        keys = list(self._marks)
        try:
            now = await self._connection.look(lambda call: _readable(call, keys))
        except OrchestraError:
            # The token has ended or access is off. The client's next call is told so.
            return []
        changed = {key: mark for key, mark in now.items() if self._marks.get(key, mark) != mark}
        self._marks |= changed
        return list(changed)


def _mark(call: Call, key: Key) -> Mark:
    return resources.mark_listing(call) if key is None else resources.mark(call, key)


def _readable(call: Call, keys: Iterable[Key]) -> dict[Key, Mark]:
    """What has left the caller's scope falls silent."""
    marks = {}
    for key in keys:
        with contextlib.suppress(OrchestraError):
            marks[key] = _mark(call, key)
    return marks
