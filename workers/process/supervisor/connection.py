"""One supervisor process, as its worker sees it. Its death shows as `Disconnected`."""

import contextlib
import os
import selectors
import socket
import subprocess
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from orchestra.workers.process.daemon import python_module
from orchestra.workers.process.supervisor.protocol import (
    GRACE_SECONDS,
    NOTICE,
    Begin,
    Channel,
    Disconnected,
    ExitStatus,
    Finish,
    Message,
    Run,
    Started,
)
from orchestra.workers.process.supervisor.streams import Outlet, Streams
from orchestra.workers.process.trees import ProcessTree, end_processes


class Link:
    def __init__(self, write_lock: Path | None) -> None:
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            near, far = socket.socketpair()
            ours.enter_context(near)
            theirs.enter_context(far)
            notices, self._notices = os.pipe()
            ours.callback(os.close, self._notices)
            theirs.callback(os.close, notices)
            self._selector = ours.enter_context(selectors.DefaultSelector())
            arguments = (os.getpid(), far.fileno(), notices, write_lock or "")
            self.process = subprocess.Popen(
                [*python_module("orchestra.workers.process.supervisor"), *map(str, arguments)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=(far.fileno(), notices),
                start_new_session=True,
            )
            self._resources = ours.pop_all()
        os.set_blocking(self._notices, False)
        self._channel = Channel(near)
        self._selector.register(near, selectors.EVENT_READ)
        self._replies: deque[Message] = deque()
        self._outlets: list[Outlet] = []
        self._started = ProcessTree()

    def notify(self, deadline: float, last_stopped: int) -> None:
        # Each notice replaces the one before, and a supervisor's death is reported by the next request.
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            os.write(self._notices, NOTICE.pack(deadline, last_stopped))

    def begin(self, attempt: int, hold: int | None) -> None:
        self._channel.send(Begin(attempt), () if hold is None else (hold,))

    def run(self, run: Run, streams: Streams) -> ExitStatus:
        # An outlet stays for the whole attempt: a kept child would die of writing to a closed one.
        for outlet in streams.outlets:
            self._outlets.append(outlet)
            self._selector.register(outlet.descriptor, selectors.EVENT_READ, outlet)
        try:
            self._channel.send(run, streams.descriptors)
            reply = self._reply()
            if isinstance(reply, Started):
                self._started.add_session(reply.pid)
                reply = self._reply()
        except Disconnected:
            self._end_orphans()
            _drain(streams.outlets)
            raise
        _drain(streams.outlets)
        assert isinstance(reply, ExitStatus)
        return reply

    def finish(self) -> None:
        self._mute()
        self._channel.send(Finish())
        self._reply()
        self._started = ProcessTree()
        self._drop_outlets()

    def end(self) -> None:
        """Have the supervisor end its tree and leave, or do that in its place if it was killed."""
        self._mute()
        # Unlike closing, this also reaches it when a fork of the worker has a copy of the socket.
        with contextlib.suppress(OSError):  # Some systems refuse if it has left already.
            self._channel.connection.shutdown(socket.SHUT_WR)
        with contextlib.suppress(Disconnected):
            while True:
                self._reply()
        if self.process.wait() != 0:
            self._end_orphans()

    def close(self) -> None:
        self._drop_outlets()
        self._resources.close()

    def _reply(self) -> Message:
        """Wait for the supervisor's next message, passing on output meanwhile."""
        while not self._replies:
            for key, _ in self._selector.select():
                if key.data is None:
                    self._replies.extend(message for message, _ in self._channel.receive())
                elif not key.data.pass_on() and key.data.has_ended:
                    self._drop(key.data)
        return self._replies.popleft()

    def _end_orphans(self) -> None:
        end_processes(self._started.processes, GRACE_SECONDS)
        self._started = ProcessTree()

    def _mute(self) -> None:
        """Go on reading, so that no process blocks on its last words, but call the sinks no more."""
        for outlet in self._outlets:
            outlet.sink = lambda _: None

    def _drop_outlets(self) -> None:
        while self._outlets:
            self._drop(self._outlets[-1])

    def _drop(self, outlet: Outlet) -> None:
        self._outlets.remove(outlet)
        self._selector.unregister(outlet.descriptor)
        os.close(outlet.descriptor)


def _drain(outlets: Iterable[Outlet]) -> None:
    for outlet in outlets:
        if not outlet.has_ended:
            outlet.drain()
