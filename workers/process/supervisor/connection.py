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
from orchestra.workers.process.supervisor.streams import OutputReader, Streams
from orchestra.workers.process.trees import ProcessTree, end_processes


class Connection:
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
        self._readers: list[OutputReader] = []
        self._started = ProcessTree()

    def notify(self, deadline: float, last_stopped: int) -> None:
        # Each notice replaces the one before, and a supervisor's death is reported by the next request.
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            os.write(self._notices, NOTICE.pack(deadline, last_stopped))

    def begin(self, attempt: int, hold: int | None) -> None:
        self._channel.send(Begin(attempt), () if hold is None else (hold,))

    def run(self, run: Run, streams: Streams) -> ExitStatus:
        # A reader stays open for the whole attempt, or a kept child would die of SIGPIPE.
        for reader in streams.readers:
            self._readers.append(reader)
            self._selector.register(reader.descriptor, selectors.EVENT_READ, reader)
        try:
            self._channel.send(run, streams.descriptors)
            reply = self._reply()
            if isinstance(reply, Started):
                self._started.add_session(reply.pid)
                reply = self._reply()
        except Disconnected:
            self._end_orphans()
            _drain(streams.readers)
            raise
        _drain(streams.readers)
        assert isinstance(reply, ExitStatus)
        return reply

    def finish(self) -> None:
        self._mute()
        self._channel.send(Finish())
        self._reply()
        self._started = ProcessTree()
        self._drop_readers()

    def end(self) -> None:
        """Have the supervisor end its processes and exit. If it was killed, end them from here."""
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
        self._drop_readers()
        self._resources.close()

    def _reply(self) -> Message:
        """Wait for the supervisor's next message, passing on output meanwhile."""
        while not self._replies:
            for key, _ in self._selector.select():
                if key.data is None:
                    self._replies.extend(message for message, _ in self._channel.receive())
                elif not key.data.forward() and key.data.has_ended:
                    self._drop(key.data)
        return self._replies.popleft()

    def _end_orphans(self) -> None:
        end_processes(self._started.processes, GRACE_SECONDS)
        self._started = ProcessTree()

    def _mute(self) -> None:
        """Discard further output. It is still read, so that no exiting process blocks on a full pipe."""
        for reader in self._readers:
            reader.sink = lambda _: None

    def _drop_readers(self) -> None:
        while self._readers:
            self._drop(self._readers[-1])

    def _drop(self, reader: OutputReader) -> None:
        self._readers.remove(reader)
        self._selector.unregister(reader.descriptor)
        os.close(reader.descriptor)


def _drain(readers: Iterable[OutputReader]) -> None:
    for reader in readers:
        if not reader.has_ended:
            reader.drain()
