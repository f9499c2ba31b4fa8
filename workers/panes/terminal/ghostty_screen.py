"""A `PyteScreen` that lets libghostty draw the cells, which is much faster on full redraws.

A fault in native code would end every pane, so it is given only text and a short list of well-formed
sequences, which is nearly all of any output. The rest stays with pyte: modes, margins, queries, saved
cursors, the alternate screen, resizing, and any screen with combining marks, on whose widths the two differ.
"""

import re
from collections.abc import Sequence

from pyte import modes

from orchestra.workers.panes.terminal.ghostty import Ghostty, draws_alike
from orchestra.workers.panes.terminal.grid import pen_for
from orchestra.workers.panes.terminal.pyte_screen import PyteScreen
from orchestra.workers.panes.terminal.screen import Caret, Row
from orchestra.workers.panes.terminal.style import sgr
from orchestra.workers.process.escapes import AFTER_ESCAPE

_BYTE = r"(?:1[0-9][0-9]|2[0-4][0-9]|25[0-5]|[0-9][0-9]?)"
_PEN = rf"(?:[34]8;(?:5|2;{_BYTE};{_BYTE});{_BYTE}|(?![345]8)(?:[1-9][0-9]{{0,2}}+|0?[0-9])?)"
# A count of 0 means 1, but not to libghostty.
_COUNT = r"(?:[1-9][0-9]{0,2}+)?+"
_DRAWING = (
    rf"\[(?:0?m|[0-2]?[JK]|{_COUNT}(?:[@-ILMPSTXZ`abdf]|;{_COUNT}[Hf])|{_PEN}(?:;{_PEN}){{0,5}}m)|[DEM]|\(B"
)
# The commonest of them, spelt without the repeats and inner groups that make a regex three times slower.
_USUAL = (
    r"\[(?:0m|K|m|[01];[349][0-7]m|[34]8;5;[0-9][0-9]m|[1-9][0-9][Hm]|[1-9][Hm]|[34]8;5;[0-9]m"
    r"|[34]8;5;1[0-9][0-9]m|[1-9](?:[0-9]|);[1-9](?:[0-9]|)H)"
)
_AROUND_FRAMES = r"\[\?(?:25|2026)[hl]"
_OTHER = re.compile(rf"\x1b(?!{_USUAL})(?!{_DRAWING}|{_AROUND_FRAMES}){AFTER_ESCAPE}".encode())
# Those of the others for which pyte needs more than the cursor and the pen.
_NEEDS_CELLS = re.compile(rb"\x1b(?:[cH]|#8|\[(?:.*[@JKLMPSTXbg]|.*!p|\?.*(?:47|1049).*[hl]))")
_STRING = re.compile(rb"\x1b[]PX^_k]")
# ASCII, but for shift-out and delete.
_ORDINARY_BYTES = bytes({*range(0x7F)} - {0x0E})
_SHARED_MODES = {modes.IRM: "4", modes.LNM: "20", modes.DECAWM: "?7", modes.DECTCEM: "?25"}


class GhosttyScreen(PyteScreen):
    piece_bytes = 8192

    def __init__(self, cols: int, rows: int) -> None:
        super().__init__(cols, rows, history=0)
        # None while pyte has drawn last.
        self._ghostty: Ghostty | None = None
        self._has_cursor = self._has_cells = True

    def feed(self, data: bytes) -> bytes:
        answers, done = b"", 0
        if _is_ordinary(data) and (ghostty := self._ghostty or self._hand_over()):
            for other in _OTHER.finditer(data):
                self._draw(ghostty, data[done : other.start()])
                done = other.start()
                if _NEEDS_CELLS.fullmatch(other[0]):
                    break
                answers += self._apply(ghostty, other[0])
                done = other.end()
                if self._is_in_rare_mode():
                    break
            else:
                self._draw(ghostty, data[done:])
                return answers
        # Moving the cells takes a millisecond, so pyte keeps them for all the rest.
        self._take_over()
        return answers + super().feed(data[done:])

    def resize(self, cols: int, rows: int) -> None:
        self._take_over()
        super().resize(cols, rows)

    def rows(self) -> Sequence[Row]:
        self._fetch_cells()
        return super().rows()

    def caret(self) -> Caret:
        self._fetch_cursor()
        return super().caret()

    def repaint(self) -> bytes:
        self._fetch_cursor()
        self._fetch_cells()
        return super().repaint()

    def _draw(self, ghostty: Ghostty, output: bytes) -> None:
        if output:
            ghostty.write(output)
            self._has_cursor = self._has_cells = False

    def _apply(self, ghostty: Ghostty, sequence: bytes) -> bytes:
        """Let pyte act on a sequence that changes no cell, and tell libghostty what came of it."""
        if _STRING.match(sequence):
            return super().feed(sequence)
        self._fetch_cursor()
        before = self._settings()
        answer = super().feed(sequence)
        ghostty.write("".join(setting for setting in self._settings() if setting not in before).encode())
        return answer

    def _settings(self) -> list[str]:
        """Sequences that set all that drawing depends on. Each can be sent without the others."""
        screen = self._screen
        cursor, (top, bottom) = screen.cursor, screen.margins
        return [
            f"\x1b[{top + 1};{bottom + 1}r\x1b[{cursor.y + 1};{cursor.x + 1}H",
            sgr(screen.pen.style),
            *(f"\x1b[{name}{'h' if mode in screen.mode else 'l'}" for mode, name in _SHARED_MODES.items()),
        ]

    def _is_in_rare_mode(self) -> bool:
        """libghostty's line drawing blanks other scripts, and in origin mode some moves change the row."""
        screen = self._screen
        return screen.g0_charset != "B" or bool(screen.charset) or modes.DECOM in screen.mode

    def _hand_over(self) -> Ghostty | None:
        if not self._is_in_rare_mode() and _is_ordinary(repaint := self.repaint()):
            self._ghostty = Ghostty(self._screen.columns, self._screen.lines)
            self._ghostty.write(repaint)
        return self._ghostty

    def _take_over(self) -> None:
        self._fetch_cursor()
        self._fetch_cells()
        self._ghostty = None

    def _fetch_cursor(self) -> None:
        if self._ghostty and not self._has_cursor:
            self._screen.cursor.x, self._screen.cursor.y = self._ghostty.cursor()
            self._screen.pen = pen_for(self._ghostty.pen())
            shown = self._screen.mode.add if self._ghostty.shows_cursor() else self._screen.mode.discard
            shown(modes.DECTCEM)
            self._has_cursor = True

    def _fetch_cells(self) -> None:
        if self._ghostty and not self._has_cells:
            self._screen.grid.rows = self._ghostty.rows()
            self._has_cells = True


def _is_ordinary(output: bytes) -> bool:
    characters = set(output.translate(None, _ORDINARY_BYTES).decode(errors="surrogateescape"))
    return all(map(draws_alike, characters))
