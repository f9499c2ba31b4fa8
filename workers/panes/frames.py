"""A screen's changes, row by row.

A reader says which stamp it saw last and gets the rows that changed since. Nothing is queued for it,
so one that is slow only skips frames.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from orchestra.workers.panes.terminal.rendering import Run, plain, runs
from orchestra.workers.panes.terminal.screen import Cell, Row, Wrapped

if TYPE_CHECKING:
    from orchestra.workers.panes.terminal.pyte_screen import PyteScreen

NOTHING_SEEN = 0


@dataclass(frozen=True)
class Frame:
    stamp: int
    cols: int
    rows: int
    # Its row and column, if it shows.
    caret: tuple[int, int] | None
    changed: list[tuple[int, list[Run]]]
    # The rows whose line goes on in the next.
    wrapped: Sequence[int] = ()
    wants_mouse: bool = False


@dataclass(frozen=True)
class Scrollback:
    """The rows above a screen, and that screen. `wrapped` counts through both."""

    rows: list[list[Run]]
    screen: list[list[Run]]
    wrapped: list[int]


def wrapped_among(rows: Sequence[Row]) -> list[int]:
    return [index for index, row in enumerate(rows) if isinstance(row, Wrapped)]


class _Drawn(NamedTuple):
    cells: list[Cell]
    text: str
    runs: list[Run]
    stamp: int


class Canvas:
    """A pane's rows, each with the stamp of its last change. All readers share it."""

    def __init__(self) -> None:
        self.is_stale = True
        self._rows: list[_Drawn] = []
        self._stamp = NOTHING_SEEN

    def since(self, seen: int, screen: "PyteScreen") -> Frame | None:
        if self.is_stale:
            self._draw(screen)
        if seen == self._stamp:
            return None
        caret = screen.caret()
        changed = [(index, row.runs) for index, row in enumerate(self._rows) if row.stamp > seen]
        place = (caret.row, caret.column) if caret.visible else None
        size = len(self._rows[0].cells), len(self._rows)
        return Frame(
            self._stamp, *size, place, changed, wrapped_among(screen.rows()), bool(screen.modes().mouse)
        )

    def _draw(self, screen: "PyteScreen") -> None:
        # By the clock, so that stamps also rise from one run of a pane to the next.
        self._stamp = max(time.monotonic_ns(), self._stamp + 1)
        before, self._rows, self.is_stale = self._rows, [], False
        # When a screen scrolls, every row changes and few are new.
        known = {row.text: row for row in before}
        for index, cells in enumerate(map(list, screen.rows())):
            if index < len(before) and before[index].cells == cells:
                self._rows.append(before[index])
                continue
            moved = known.get(text := plain(cells))
            drawn = moved.runs if moved and moved.cells == cells else runs(cells)
            self._rows.append(_Drawn(cells, text, drawn, self._stamp))
