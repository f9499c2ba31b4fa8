"""A command's stdin, stdout and stderr, as the worker makes and reads them."""

import contextlib
import errno
import os
import termios
from collections.abc import Callable
from pathlib import Path

Sink = Callable[[bytes], None]

TERMINAL_SIZE = (40, 120)
_LARGEST_PIPE = 1 << 20


class OutputReader:
    """Our end of a pipe or terminal, and where its bytes go."""

    def __init__(self, descriptor: int, sink: Sink) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.sink = sink
        self.has_ended = False

    def forward(self) -> int:
        """Give the sink one read's worth, and return how many bytes that was."""
        try:
            data = os.read(self.descriptor, 65536)
        except BlockingIOError:
            return 0
        except OSError as error:
            if error.errno != errno.EIO:  # That is a terminal's end of file.
                raise
            data = b""
        if data:
            self.sink(data)
        else:
            self.has_ended = True
        return len(data)

    def drain(self) -> None:
        """Pass on all that was written so far, without chasing a process that goes on writing."""
        left = _LARGEST_PIPE
        while left > 0 and (count := self.forward()):
            left -= count


class Streams:
    """The command's three descriptors, which `close` closes, and the readers, which may outlive them."""

    def __init__(self, stdin: Path | None, output: Sink, errors: Sink | None, tty: bool) -> None:
        self.readers: list[OutputReader] = []
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:

            def connect(ends: tuple[int, int], sink: Sink) -> int:
                ours.callback(os.close, ends[0])
                theirs.callback(os.close, ends[1])
                self.readers.append(OutputReader(ends[0], sink))
                return ends[1]

            source = stdout = connect(os.openpty() if tty else os.pipe(), output)
            stderr = connect(os.pipe(), errors) if errors else stdout
            if tty:
                termios.tcsetwinsize(stdout, TERMINAL_SIZE)
            if stdin or not tty:
                source = os.open(stdin or os.devnull, os.O_RDONLY)
                theirs.callback(os.close, source)
            self.descriptors = (source, stdout, stderr)
            ours.pop_all()
            self._theirs = theirs.pop_all()

    def close(self) -> None:
        self._theirs.close()
