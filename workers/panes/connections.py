"""The client's sockets: a pool for calls, and one of its own for each stream."""

import contextlib
import json
import select
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

from orchestra.errors import DaemonError, InvalidInput
from orchestra.home import Home
from orchestra.workers.panes import records
from orchestra.workers.process.daemon import PANE_HOST

ANSWER_SECONDS = 60
MAX_IDLE_CONNECTIONS = 8

T = TypeVar("T")


class HostGone(DaemonError):
    """No host is running, or it ended before it answered."""

    def __init__(self) -> None:
        super().__init__("The pane host has ended, and its panes with it. Restart the pane.")


class Connection:
    def __init__(self, link: socket.socket) -> None:
        self._socket = link
        self._reader = link.makefile("rb")
        self._arrivals = select.poll()
        self._arrivals.register(link, select.POLLIN)

    def ask(self, request: bytes, seconds: float = 0) -> bytes:
        if self._socket.gettimeout() != seconds + ANSWER_SECONDS:
            self._socket.settimeout(seconds + ANSWER_SECONDS)
        try:
            self._socket.sendall(request)
            reply = self._reader.readline()
        except ConnectionError as error:
            raise HostGone from error
        except TimeoutError as error:
            raise DaemonError("The pane host does not answer. Run `orchestra server stop --all`.") from error
        if not reply.endswith(b"\n"):
            raise HostGone
        return reply

    def is_open(self) -> bool:
        """For a connection between calls, on which nothing can have arrived but its end."""
        return not self._arrivals.poll(0)

    def chunks(self) -> Iterator[bytes]:
        return self._until_closed(self._reader.read1)

    def messages(self) -> Iterator[Any]:
        lines = self._until_closed(self._reader.readline)
        return (json.loads(line) for line in lines if line.endswith(b"\n"))

    def interrupt(self) -> None:
        """Wake a thread that is waiting on this connection."""
        with contextlib.suppress(OSError):  # Already closed, at this end or the other.
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        self._reader.close()
        self._socket.close()

    def _until_closed(self, read: Callable[[], bytes]) -> Iterator[bytes]:
        # ValueError is how a file says that another thread has closed it.
        with contextlib.suppress(ConnectionError, ValueError):
            while data := read():
                yield data

    def clear_timeout(self) -> None:
        self._socket.settimeout(None)


class Stream(Generic[T]):
    """An iterator that blocks. Any thread may end it with `close`."""

    def __init__(self, items: Iterator[T], close: Callable[[], None] = lambda: None) -> None:
        self._items = items
        self.close = close

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return next(self._items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Pool:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._calling: set[Connection] = set()
        self._streaming: set[Connection] = set()
        self._closed = False

    def call(self, call: str, *, start: bool = False, extra_seconds: float = 0, **arguments: object) -> Any:
        """`start` starts a host if there is none. `extra_seconds` is added to the timeout."""
        request = records.encode({"call": call, **arguments})
        if len(request) > records.MAX_REQUEST_BYTES:
            raise InvalidInput(f"The pane host takes at most {records.MAX_REQUEST_BYTES} bytes in one call.")
        connection = self._borrow(start)
        try:
            reply = connection.ask(request, extra_seconds)
        except BaseException:
            self._discard(connection)
            self._check_open()
            raise
        self._give_back(connection)
        return records.decode_reply(reply)

    def stream(
        self,
        call: str,
        read: Callable[[Connection], Iterator[T]],
        *,
        start: bool = False,
        **arguments: object,
    ) -> Stream[T]:
        connection = self._borrow(start)
        try:
            records.decode_reply(connection.ask(records.encode({"call": call, **arguments})))
            connection.clear_timeout()
            with self._lock:
                self._check_open()
                self._calling.remove(connection)
                self._streaming.add(connection)
        except BaseException:
            self._discard(connection)
            raise
        return Stream(read(connection), lambda: self._discard(connection))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            unused = [*self._idle, *self._streaming]
            self._idle.clear()
            for connection in self._calling:
                connection.interrupt()
        for connection in unused:
            connection.close()

    def _borrow(self, start: bool) -> Connection:
        connection = self._reuse() or self._connect(start)
        with self._lock:
            self._calling.add(connection)
        return connection

    def _reuse(self) -> Connection | None:
        with self._lock:
            self._check_open()
            while self._idle:
                connection = self._idle.pop()
                if connection.is_open():
                    return connection
                connection.close()
        return None

    def _connect(self, start: bool) -> Connection:
        link = PANE_HOST.connect(self._home) if start else PANE_HOST.try_connect(self._home)
        if link is None:
            raise HostGone
        connection = Connection(link)
        try:
            records.decode_reply(connection.ask(records.encode({"version": records.VERSION})))
        except BaseException:
            connection.close()
            raise
        return connection

    def _give_back(self, connection: Connection) -> None:
        with self._lock:
            self._calling.remove(connection)
            if not self._closed and len(self._idle) < MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
                return
        connection.close()

    def _discard(self, connection: Connection) -> None:
        with self._lock:
            self._calling.discard(connection)
            self._streaming.discard(connection)
        connection.close()

    def _check_open(self) -> None:
        if self._closed:
            raise DaemonError("This client of the pane host has been closed.")
