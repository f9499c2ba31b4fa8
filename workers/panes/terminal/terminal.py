"""A screen that is fed lazily, since most heavy output scrolls away before anybody looks."""

import re
import time

from orchestra.workers.panes.terminal.prompts import Activity, marked_activity
from orchestra.workers.panes.terminal.screen import new_screen
from orchestra.workers.process.escapes import Joiner, whole_sequences

MAX_BACKLOG = 1024 * 1024
# Redraws cannot be skipped, so whoever reads next would have to wait for them all.
MAX_REDRAW_BACKLOG = 128 * 1024
MAX_TITLE = 256
# A larger redraw is taken to hold a query: it has to be drawn anyway, and searching it is slow.
_SEARCHED_BYTES = 2048
_TURN_SECONDS = 0.002

_SGR = re.compile(rb"\x1b\[[0-9;:]*m")
# Any sequence but a change of pen or the erasing of a line, which leave no trace once a line is gone.
_LASTING = re.compile(rb"\x1b(?!\[[0-9;:]*+[mK])")
_SHIFTS = (b"\x0e", b"\x0f")
_OSC = re.compile(rb"\x1b\]((?:[029]|133);[^\x07\x18\x1a\x1b]*)")
_QUERY = re.compile(rb"\x1b(?:\[(?:\??[56]n|>?0?c|\??[0-9]+\$p|18t|>0?q|\?u)|\]1[01];\?\x07?)")


def without_queries(output: bytes) -> bytes:
    """For a viewer, whose own terminal would otherwise answer them a second time."""
    return _QUERY.sub(b"", output)


class Terminal:
    """`title` and `marked` are always current. `screen` is, once `advance` has left no `backlog`."""

    def __init__(self, cols: int, rows: int, *, native: bool = True) -> None:
        self.screen = new_screen(cols, rows, native=native)
        self.title = ""
        self.marked: Activity | None = None
        self.backlog = bytearray()
        self._joiner = Joiner()
        self._may_ask = False
        # How much of the backlog's start may hold lasting sequences. The rest is known to have none.
        self._unchecked = 0

    def receive(self, data: bytes) -> bytes:
        """Take output. Gives it back cut between sequences, so that it can follow a repaint."""
        whole = self._joiner.take(data)
        self.backlog += whole
        if _first_lasting(whole, len(whole)) is not None:
            self._unchecked = len(self.backlog)
            self._may_ask = self._may_ask or len(whole) > _SEARCHED_BYTES or bool(_QUERY.search(whole))
            for osc in _OSC.findall(whole) if b"]" in whole else ():
                self._note(osc.decode(errors="replace"))
        return whole

    def is_due(self) -> bool:
        """Whether the backlog cannot wait: it is large, or the program is waiting for an answer."""
        return self._may_ask or len(self.backlog) > MAX_BACKLOG or self._unchecked > MAX_REDRAW_BACKLOG

    def advance(self) -> bytes:
        """Work on the backlog for a moment. Gives the answers to the queries that it came to."""
        if self.screen.scrolls_whole():
            self._skip_scrolled_lines()
        answers = b""
        deadline = time.monotonic() + _TURN_SECONDS
        while self.backlog:
            piece = self._next_piece()
            answers += self.screen.feed(piece)
            self._drop(len(piece))
            if time.monotonic() > deadline:
                break
        self._may_ask = self._may_ask and bool(self.backlog)
        return answers

    def _next_piece(self) -> bytes:
        """The start of the backlog, cut between sequences so that skipping can follow it."""
        size = self.screen.piece_bytes
        while size < len(self.backlog):
            piece = bytes(self.backlog[:size])
            if end := whole_sequences(piece):
                return piece[:end]
            size *= 2
        return bytes(self.backlog)

    def _note(self, osc: str) -> None:
        if osc.startswith(("0;", "2;")):
            self.title = "".join(filter(str.isprintable, osc[2 : 2 + MAX_TITLE]))
        else:
            self.marked = marked_activity(osc) or self.marked

    def _skip_scrolled_lines(self) -> None:
        """Drop plain lines that have two screens of lines after them: to reach the bottom, then to scroll."""
        lasting = _first_lasting(self.backlog, self._unchecked)
        end = len(self.backlog) if lasting is None else lasting
        for _ in range(2 * self.screen.height()):
            end = self.backlog.rfind(b"\n", 0, end)
            if end < 0:
                return
        end = self.backlog.rfind(b"\r", 0, end)
        if end > 0:
            self.screen.feed(_pen_changes(self.backlog, end))
            self._drop(end)

    def _drop(self, count: int) -> None:
        del self.backlog[:count]
        self._unchecked = max(0, self._unchecked - count)


def _first_lasting(output: bytes | bytearray, end: int) -> int | None:
    sequence = _LASTING.search(output, 0, end) if output.find(b"\x1b", 0, end) >= 0 else None
    end = sequence.start() if sequence else end
    shifts = [at for shift in _SHIFTS if (at := output.find(shift, 0, end)) >= 0]
    return min(shifts, default=end if sequence else None)


def _pen_changes(output: bytearray, end: int) -> bytes:
    """As few of the SGR sequences before `end` as leave the same pen: each one's last use since a reset."""
    last = output.rfind(b"\x1b", 0, end)
    if last < 0:
        return b""
    reset = max(0, output.rfind(b"\x1b[0m", 0, end))
    reset = max(reset, output.rfind(b"\x1b[m", reset, end))
    return b"".join(reversed(dict.fromkeys(reversed(_SGR.findall(output, reset, end)))))
