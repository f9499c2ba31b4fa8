"""Waking waiters on any machine, by LISTEN and NOTIFY. One connection listens for all of a process's."""

import contextlib
import os
import select
import threading
from collections.abc import Callable, Iterable
from typing import Any

import psycopg

from orchestra.errors import StoreError
from orchestra.store.engine import POLL_SECONDS, Watch, topic_tag

_RECONNECT_SECONDS = 0.5


def notifications(topics: Iterable[str]) -> list[str]:
    """The statements that notify waiters, once their transaction commits."""
    return [f"NOTIFY orchestra, '{topic_tag(topic)}'" for topic in topics]


class Listener:
    def __init__(
        self,
        connect: Callable[[], psycopg.Connection[Any]],
        may_listen: Callable[[psycopg.Connection[Any]], bool],
    ) -> None:
        self.watches: set[EventWatch] = set()
        self._connect, self._may_listen = connect, may_listen
        self._closing, self._close = os.pipe()
        self._thread = threading.Thread(target=self._run, name="notifier", daemon=True)
        self._thread.start()

    def close(self) -> None:
        # Closing alone would not do: a forked child may hold the pipe open too.
        with contextlib.suppress(BrokenPipeError):
            os.write(self._close, b".")
        os.close(self._close)
        # It may be in the middle of connecting to a server that does not answer.
        self._thread.join(POLL_SECONDS)

    def _run(self) -> None:
        is_closing = False
        while not is_closing:
            # While the server is away, waiters poll, and their own queries report it.
            with contextlib.suppress(psycopg.Error, StoreError), self._connect() as connection:
                if not self._may_listen(connection):
                    break  # Other programs would get our notices, and we none. Waiters poll.
                self._listen(connection)
            is_closing = self._closing in self._readable([self._closing], _RECONNECT_SECONDS)
        os.close(self._closing)

    def _listen(self, connection: psycopg.Connection[Any]) -> None:
        connection.execute("LISTEN orchestra")
        # Notifications sent before this moment were missed.
        for watch in self.watches.copy():
            watch.wake()
        while self._closing not in self._readable([self._closing, connection.fileno()], None):
            connection.pgconn.consume_input()
            tags = {notice.extra.decode() for notice in iter(connection.pgconn.notifies, None)}
            for watch in self.watches.copy() if tags else ():
                if watch.tag is None or watch.tag in tags:
                    watch.wake()

    @staticmethod
    def _readable(descriptors: list[int], timeout: float | None) -> list[int]:
        poller = select.poll()
        for descriptor in descriptors:
            poller.register(descriptor, select.POLLIN)
        return [descriptor for descriptor, _ in poller.poll(timeout and timeout * 1000)]


class EventWatch(Watch):
    def __init__(self, listener: Listener, topic: str | None) -> None:
        self.tag = topic and topic_tag(topic)
        self._notified = threading.Event()
        self._watches = listener.watches
        self._watches.add(self)

    def wait(self, timeout: float = POLL_SECONDS) -> bool:
        if notified := self._notified.wait(max(0, min(timeout, POLL_SECONDS))):
            self._notified.clear()
        return notified

    def wake(self) -> None:
        self._notified.set()

    def close(self) -> None:
        self._watches.discard(self)
