"""The messages between a worker and its supervisor, and how an exit status is put into words.

Requests and replies cross a socket pair. Renewals and stops come from other threads, and must not wait
behind a large request, so they cross a pipe of their own as notices, each small enough to arrive whole.
"""

import pickle
import signal
import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from orchestra.clock import format_duration
from orchestra.errors import TIMEOUT

ON_REQUEST = "on-request"  # `Supervisor.run` replaces it with the reason that was given to `stop`.

GRACE_SECONDS = 2.0
# For commands that belong to no task: the supervisor ends them when its worker's process ends.
NO_LEASE = 365 * 24 * 3600.0

# The lease's deadline by `time.monotonic`, which all processes share, and the last attempt to be stopped.
NOTICE = struct.Struct("dq")
_LENGTH = struct.Struct("Q")
_COMMAND_NOT_FOUND = 127


class Begin(NamedTuple):
    """Comes with the descriptor to hold, if there is one. Has no reply."""

    attempt: int


class Run(NamedTuple):
    """Comes with stdin, stdout and stderr. The replies are `Started`, if it did start, and `ExitStatus`."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    timeout: float | None
    tty: bool
    keep_children: bool
    stop_by_sigint: bool = False


class Finish(NamedTuple):
    """The reply is `Finished`."""


class Started(NamedTuple):
    pid: int


class ExitStatus(NamedTuple):
    """How a command ended. Look at `stopped` first: a command that is told to end may well exit 0."""

    exit_code: int | None = None
    """Negative for a signal. None if the command never ran, or nobody saw it end."""
    stopped: str | None = None
    """`timeout`, `lease-lost`, `supervisor-lost`, `interrupted`, or the reason given to `stop`."""
    error: str | None = None
    """Why the command could not start."""


class Finished(NamedTuple):
    pass


Message = Begin | Run | Finish | Started | ExitStatus | Finished


def describe_exit(exit_code: int, sandboxed: bool = False) -> str:
    if sandboxed and exit_code == _COMMAND_NOT_FOUND:
        return (
            f"exited with {exit_code}. If the program is outside the system's folders, "
            "the sandbox hides it: name its folder in the setting sandbox.read"
        )
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with {exit_code}"


def describe(status: ExitStatus, timeout: float | None, sandboxed: bool = False) -> str | None:
    """What went wrong with a command, to follow its name in a sentence."""
    if status.stopped == TIMEOUT:
        return f"did not finish in {format_duration(timeout or 0)}"
    if status.stopped:
        return f"was stopped ({status.stopped})"
    if status.error or status.exit_code is None:
        return f"could not start: {status.error}"
    return describe_exit(status.exit_code, sandboxed) if status.exit_code else None


class Disconnected(Exception):
    """The other side has left. Not a `ConnectionError`, which a caller's own callback may raise."""


class Channel:
    """Messages, with descriptors, over one end of a private socket pair."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self.connection = connection
        self._bytes = bytearray()
        self._descriptors: list[int] = []

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps((message, len(descriptors)))
        frame = _LENGTH.pack(len(body)) + body
        try:
            sent = socket.send_fds(self.connection, [frame], descriptors) if descriptors else 0
            if sent < len(frame):
                self.connection.sendall(frame[sent:])
        except ConnectionError as error:
            raise Disconnected from error

    def receive(self) -> list[tuple[Message, list[int]]]:
        """The messages that one read completes, so that a sender frozen in mid-message blocks nobody."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.connection, 65536, 8)
        except ConnectionError as error:
            raise Disconnected from error
        if not data:
            raise Disconnected
        self._bytes += data
        self._descriptors += descriptors
        messages = []
        while len(self._bytes) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._bytes)[0]
            if len(self._bytes) < end:
                break
            message, count = pickle.loads(self._bytes[_LENGTH.size : end])
            messages.append((message, self._descriptors[:count]))
            del self._bytes[:end], self._descriptors[:count]
        return messages
