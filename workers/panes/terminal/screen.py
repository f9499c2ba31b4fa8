"""The types that describe a screen, and the choice of engine."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, NamedTuple

from orchestra.errors import InvalidInput
from orchestra.workers.panes.terminal.style import PLAIN, Style

if TYPE_CHECKING:
    from orchestra.workers.panes.terminal.pyte_screen import PyteScreen


class Cell(NamedTuple):
    """One column of a row. A wide character is followed by a cell with no text."""

    text: str
    style: Style


BLANK = Cell(" ", PLAIN)
Row = Sequence[Cell]
MouseMode = Literal["", "clicks", "drags", "moves"]


class Wrapped(list[Cell]):
    """A row whose line goes on in the next."""


@dataclass(frozen=True)
class Modes:
    bracketed_paste: bool = False
    application_cursor: bool = False
    alternate_screen: bool = False
    # What the program wants of the mouse, and whether as SGR reports.
    mouse: MouseMode = ""
    sgr_mouse: bool = False


@dataclass(frozen=True)
class Caret:
    """Where the next character goes, from 0. ("Cursor" is taken: it is a place in a pane's output.)"""

    row: int
    column: int
    visible: bool


def chosen_engine() -> str:
    chosen = os.environ.get("ORCHESTRA_SCREEN", "")
    if chosen not in ("", "pyte", "ghostty"):
        raise InvalidInput(f"ORCHESTRA_SCREEN is {chosen!r}. Set it to pyte or ghostty, or unset it.")
    if chosen != "pyte" and find_spec("pyghostty"):
        return "ghostty"
    if chosen == "ghostty":
        raise InvalidInput("ORCHESTRA_SCREEN=ghostty needs `pip install 'orchestra-agents[fast]'`.")
    return "pyte"


def new_screen(cols: int, rows: int, history: int = 0, *, native: bool = True) -> "PyteScreen":
    """Without `native`, or with a history, it is pyte's whatever was chosen."""
    # Imported late, so that those who only want the types above do not load an engine.
    if native and not history and chosen_engine() == "ghostty":
        from orchestra.workers.panes.terminal.ghostty_screen import GhosttyScreen

        return GhosttyScreen(cols, rows)
    from orchestra.workers.panes.terminal.pyte_screen import PyteScreen

    return PyteScreen(cols, rows, history)
