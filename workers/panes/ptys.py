"""Starting a program on a pty, and typing into it. ptyprocess forks; the rest is ours, as its I/O blocks."""

import asyncio
import errno
import os
import re
import resource
import shutil
import signal
import sys
import termios
import traceback

from ptyprocess import PtyProcess

from orchestra.errors import Conflict, InvalidInput
from orchestra.limits import UNREAD_INPUT_BYTES
from orchestra.workers.panes.records import Launch

MAX_COLS, MAX_ROWS = 1000, 500
MAX_CANONICAL_LINE = 1023 if sys.platform == "darwin" else 4095
_IUTF8 = 0x4000
_INPUT_FLAGS, _LOCAL_FLAGS = 0, 3
# Enter, and the keys that hand over or discard the line: ctrl+c, ctrl+d and ctrl+u.
_LINE_END = re.compile(rb"[\r\n\x03\x04\x15]")
_USUAL_FILE_LIMITS = resource.getrlimit(resource.RLIMIT_NOFILE)


def allow_many_ptys() -> None:
    soft, hard = _USUAL_FILE_LIMITS
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(10_240, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def check_size(cols: int, rows: int) -> None:
    if not (2 <= cols <= MAX_COLS and 1 <= rows <= MAX_ROWS):
        raise InvalidInput(f"A pane has 2 to {MAX_COLS} columns and 1 to {MAX_ROWS} rows, not {cols}x{rows}.")


def find_program(launch: Launch) -> str:
    """Check all that can be checked before the fork: a child that raises would go on running our code."""
    check_size(launch.cols, launch.rows)
    if not launch.argv:
        raise InvalidInput(f"Pane {launch.pane_id} needs a program to run.")
    if not all(map(_is_passable, [launch.cwd, *launch.argv])):
        raise InvalidInput("A command and its folder must be text without NUL characters.")
    for name, value in launch.env.items():
        if not (_is_passable(name) and _is_passable(value)) or not name or "=" in name:
            raise InvalidInput(
                f"{name!r} cannot go in an environment: it needs a name without '=', and no NUL."
            )
    if not os.path.isdir(launch.cwd):
        raise InvalidInput(f"The folder {launch.cwd} does not exist. Create it, or choose another.")
    name, path = launch.argv[0], launch.env.get("PATH", os.defpath)
    if "/" in name:
        if program := shutil.which(os.path.join(launch.cwd, name)):
            return program
        raise InvalidInput(f"The program {name!r} does not exist or is not executable (in {launch.cwd}).")
    folders = os.pathsep.join(os.path.join(launch.cwd, folder) for folder in path.split(os.pathsep))
    if program := shutil.which(name, path=folders):
        return program
    raise InvalidInput(f"The program {name!r} is not on the pane's PATH. Install it, or give its full path.")


class Pty:
    """A program and our end of its terminal. Nothing here blocks."""

    def __init__(self, launch: Launch) -> None:
        try:
            child = PtyProcess.spawn(
                [find_program(launch), *launch.argv[1:]],
                env=launch.env,
                dimensions=(launch.rows, launch.cols),
                preexec_fn=lambda: _prepare_child(launch.cwd),
            )
        except OSError as error:
            # The traceback holds ptyprocess's object, whose destructor is what reaps the failed child.
            traceback.clear_frames(error.__traceback__)
            reason = os.strerror(error.errno) if error.errno else error
            raise InvalidInput(f"Cannot run {launch.argv[0]!r} in {launch.cwd}: {reason}.") from error
        # Or its destructor would sleep, reap the child and signal a pid that may be another's by then.
        child.closed = True
        self._file = child.fileobj
        self.pid: int = child.pid
        self.descriptor: int = child.fd
        os.set_inheritable(self.descriptor, False)
        os.set_blocking(self.descriptor, False)
        self._queued = bytearray()
        self._line_length = 0

    def read(self, limit: int) -> bytes | None:
        """What has been printed, up to about `limit`. None once no process has the terminal open."""
        data = bytearray()
        try:
            # The kernel hands over 4 kB at a time.
            while piece := os.read(self.descriptor, limit):
                data += piece
                if len(data) >= limit:
                    break
        except BlockingIOError:
            return bytes(data)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
        return bytes(data) or None

    def type(self, data: bytes) -> None:
        if len(self._queued) + len(data) > UNREAD_INPUT_BYTES:
            kind = InvalidInput if len(data) > UNREAD_INPUT_BYTES else Conflict
            raise kind(
                f"A pane holds at most {UNREAD_INPUT_BYTES} bytes that its program has not read, and "
                f"{len(self._queued)} are waiting. Nothing was sent. Send less, or let it catch up."
            )
        self._line_length = self._line_after(data) if self._local_flags() & termios.ICANON else 0
        self._queue(data)

    def answer(self, data: bytes) -> None:
        """Reply to a query, unless the program asks and asks without reading."""
        if data and len(self._queued) < UNREAD_INPUT_BYTES:
            self._queue(data)

    def hides_typing(self) -> bool:
        """Whole lines without echo is how a password is read."""
        return self._local_flags() & (termios.ICANON | termios.ECHO) == termios.ICANON

    def resize(self, cols: int, rows: int) -> None:
        termios.tcsetwinsize(self.descriptor, (rows, cols))

    def close(self) -> None:
        asyncio.get_running_loop().remove_writer(self.descriptor)
        self._file.close()

    def _local_flags(self) -> int:
        return int(termios.tcgetattr(self.descriptor)[_LOCAL_FLAGS])

    def _line_after(self, data: bytes) -> int:
        lengths = [len(line) for line in _LINE_END.split(data)]
        lengths[0] += self._line_length
        if max(lengths) > MAX_CANONICAL_LINE:
            raise InvalidInput(
                f"This program reads whole lines, and a line of {max(lengths)} bytes would be cut at "
                f"{MAX_CANONICAL_LINE}. Nothing was sent. Break the line, or pass the text in a file."
            )
        return lengths[-1]

    def _queue(self, data: bytes) -> None:
        self._queued += data
        self._flush()

    def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            del self._queued[: os.write(self.descriptor, self._queued)]
        except BlockingIOError:
            pass  # The loop calls again when there is room.
        except OSError as error:
            self._queued.clear()
            if error.errno != errno.EIO:  # The program has closed the terminal.
                raise
        finally:
            if self._queued:
                loop.add_writer(self.descriptor, self._flush)
            else:
                loop.remove_writer(self.descriptor)

    def discard_input(self) -> None:
        self._queued.clear()


def _is_passable(text: str) -> bool:
    try:
        return b"\0" not in os.fsencode(text)
    except (UnicodeEncodeError, TypeError):
        return False


def _prepare_child(cwd: str) -> None:
    # Python ignores SIGPIPE, whoever started the host may have ignored more, and an exec keeps all that.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        if signal.getsignal(number) != signal.SIG_DFL:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    resource.setrlimit(resource.RLIMIT_NOFILE, _USUAL_FILE_LIMITS)
    attributes = termios.tcgetattr(0)
    attributes[_INPUT_FLAGS] |= _IUTF8
    termios.tcsetattr(0, termios.TCSANOW, attributes)
    os.chdir(cwd)
