"""What a terminal shows, and what an engine must do to provide it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from orchestra.workers.terminal.style import PLAIN, Style


class Cell(NamedTuple):
    """One column of a row. A wide character is followed by a cell with no text."""

    text: str
    style: Style


BLANK = Cell(" ", PLAIN)
Row = Sequence[Cell]


@dataclass(frozen=True)
class Modes:
    bracketed_paste: bool = False
    application_cursor: bool = False
    alternate_screen: bool = False


@dataclass(frozen=True)
class Caret:
    """Where the next character goes, from 0. ("Cursor" is taken: it is a place in a pane's output.)"""

    row: int
    column: int
    visible: bool


class Screen(Protocol):
    """A terminal emulator. No bytes may make it raise."""

    def feed(self, data: bytes) -> bytes:
        """Take output that is cut between sequences (see `Joiner`), and answer any queries in it."""

    def resize(self, cols: int, rows: int) -> None: ...

    def rows(self) -> Sequence[Row]:
        """The visible cells, valid until the next change."""

    def history(self) -> Sequence[Row]:
        """The rows that scrolled off the top, oldest first, as many as it was made to keep."""

    def caret(self) -> Caret: ...

    def modes(self) -> Modes: ...

    def scrolls_whole(self) -> bool:
        """Whether enough line feeds would push out all that it shows: no scroll region is set."""

    def repaint(self) -> bytes:
        """Output that brings a terminal of the same size into this state."""


def new_screen(cols: int, rows: int, history: int = 0) -> Screen:
    # Imported late, so that those who only want the types above do not load an engine.
    from orchestra.workers.terminal.pyte_screen import PyteScreen

    return PyteScreen(cols, rows, history)
