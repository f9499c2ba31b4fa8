"""Wakes listeners when something may have changed. A notification has no content, so none pile up."""

import asyncio
import logging
import threading
from collections.abc import Iterable

import anyio

from orchestra.errors import OrchestraError
from orchestra.integrations.tools.core.call import Services
from orchestra.workers.panes.client import Change, PaneHost, Stream
from orchestra.workers.process.daemon import PANE_HOST

log = logging.getLogger("orchestra.server")

# Two topics besides the database's own: any change in the database, and any pane's change of state.
ANYTHING = "database:"
PANE_STATES = "pane-host:"
_RETRY_SECONDS = 0.5
# Some changes send no notification, such as a claim, a delay that runs out, or a log that grows.
POLL_SECONDS = 2.0


def pane_topic(pane_id: str) -> str:
    return PANE_STATES + pane_id


async def wait_for_change(changed: asyncio.Event, timeout: float = POLL_SECONDS) -> None:
    with anyio.move_on_after(timeout):
        await changed.wait()
    changed.clear()


class Notifier:
    """Runs one thread for each source of changes, and only while something listens to that source."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._loop = asyncio.get_running_loop()
        self._topics: dict[asyncio.Event, frozenset[str]] = {}
        self._sources: dict[str, threading.Event] = {}
        self._pane_changes: Stream[Change] | None = None

    def listen(self, event: asyncio.Event, topics: Iterable[str]) -> None:
        """From now on set `event` for these topics alone."""
        if self._topics.get(event) == (chosen := frozenset(topics)):
            return
        self._topics[event] = chosen
        if not chosen:
            del self._topics[event]
        wanted = {_source_of(topic) for topics in self._topics.values() for topic in topics}
        for source in self._sources.keys() - wanted:
            self._sources.pop(source).set()
            if source == PANE_STATES and self._pane_changes:
                self._pane_changes.close()
        for source in wanted - self._sources.keys():
            self._sources[source] = unwanted = threading.Event()
            threading.Thread(target=self._follow, args=[source, unwanted], daemon=True).start()

    def _follow(self, source: str, unwanted: threading.Event) -> None:
        while not unwanted.is_set():
            try:
                if source != PANE_STATES:
                    self._follow_database(source, unwanted)
                elif running := PANE_HOST.try_connect(self._services.orchestra.home):
                    # Asking for its changes would start a host that is not there.
                    running.close()
                    self._follow_panes(unwanted)
            except (OrchestraError, OSError) as error:
                # Listeners also poll, so they are only late meanwhile.
                log.info("Cannot listen to %s for now: %s", source, error)
            unwanted.wait(_RETRY_SECONDS)

    def _follow_database(self, topic: str, unwanted: threading.Event) -> None:
        with self._services.orchestra.database.watch(None if topic == ANYTHING else topic) as watch:
            # Notify once at the start, for changes made before the watch began.
            has_changed = True
            while not unwanted.is_set():
                if has_changed:
                    self._notify(topic)
                    unwanted.wait(0.02)
                has_changed = watch.wait()

    def _follow_panes(self, unwanted: threading.Event) -> None:
        with PaneHost(self._services.orchestra.home) as host, host.changes() as changes:
            self._pane_changes = changes
            self._notify(None)
            for change in () if unwanted.is_set() else changes:
                if unwanted.is_set():
                    return
                self._notify(pane_topic(change.pane_id))
                if change.kind != "output":
                    self._notify(PANE_STATES)
        self._notify(None)

    def _notify(self, topic: str | None) -> None:
        def set_events() -> None:
            for event, topics in self._topics.items():
                if topic is None or topic in topics:
                    event.set()

        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(set_events)


def _source_of(topic: str) -> str:
    return PANE_STATES if topic.startswith(PANE_STATES) else topic
