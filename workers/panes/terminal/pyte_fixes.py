"""pyte's screen, corrected to behave as xterm and tmux do.

pyte keeps the cursor, margins, tab stops, modes and character sets. Its cells cannot be faint, break wide
characters and cost 550 kB a screen, so everything that touches one is redone here on a `Grid`.
"""

from collections import deque
from typing import NamedTuple

import pyte
from pyte import charsets, modes
from pyte.screens import Margins

from orchestra.workers.panes.terminal.grid import Grid, Pen, pen_for, width_of
from orchestra.workers.panes.terminal.screen import Cell, Row, Wrapped
from orchestra.workers.panes.terminal.style import PLAIN

# pyte's own table also turns + , - . and 0 into symbols, as only the Linux console does.
LINE_DRAWING = {code: charsets.VT100_MAP[code] for code in range(ord("`"), ord("~") + 1)}


class SavedCursor(NamedTuple):
    x: int = 0
    y: int = 0
    pen: Pen = pen_for(PLAIN)
    charsets: tuple[str, str, int] = ("B", "B", 0)
    origin: bool = False


class FixedScreen(pyte.Screen):
    """As in pyte, `cursor.x == columns` means that the row is full and the next character wraps."""

    margins: Margins

    def __init__(self, columns: int, lines: int, history: int) -> None:
        self.history: deque[Row] = deque(maxlen=history)
        super().__init__(columns, lines)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.grid = Grid(self.columns, self.lines)
        # The main screen and its cursor, while the alternate screen is showing.
        self.covered: tuple[Grid, SavedCursor] | None = None
        self.soft_reset()

    def soft_reset(self) -> None:
        self.mode -= {modes.IRM, modes.DECOM, private(1)}
        self.mode |= {modes.DECAWM, modes.DECTCEM}
        self.margins = Margins(0, self.lines - 1)
        self.saved = SavedCursor()
        self.pen = self.saved.pen
        self.g0_charset, self.g1_charset, self.charset = self.saved.charsets

    def resize(self, lines: int | None = None, columns: int | None = None) -> None:
        lines, columns = lines or self.lines, columns or self.columns
        if (lines, columns) == (self.lines, self.columns):
            return
        self.cursor.y -= self.grid.resize(columns, lines, keep=self.cursor.y)
        if self.covered:
            grid, saved = self.covered
            self.covered = grid, saved._replace(y=saved.y - grid.resize(columns, lines, keep=saved.y))
        self.tabstops |= {x for x in range(self.columns, columns) if x % 8 == 0}
        self.tabstops = {x for x in self.tabstops if x < columns}
        self.lines, self.columns = lines, columns
        self.margins = Margins(0, lines - 1)
        self.ensure_hbounds()

    def draw(self, data: str) -> None:
        if (self.g1_charset if self.charset else self.g0_charset) == "0":
            data = data.translate(LINE_DRAWING)
        if data.isascii() or set(map(width_of, data)) == {1}:
            self._draw_narrow(list(map(self.pen.__getitem__, data)))
            return
        for character in data:
            width = width_of(character)
            if width == 1:
                self._draw_narrow([self.pen[character]])
            elif width == 2:
                self._draw_wide(character)
            elif self.cursor.x:
                self.grid.combine(self.cursor.y, self.cursor.x, character)

    def _draw_narrow(self, cells: list[Cell]) -> None:
        done = 0
        while done < len(cells):
            if self.cursor.x == self.columns and not self._wrap():
                self.cursor.x, done = self.columns - 1, len(cells) - 1
            fitting = cells[done : done + self.columns - self.cursor.x]
            self._place(fitting)
            done += len(fitting)

    def _draw_wide(self, character: str) -> None:
        if self.cursor.x + 2 <= self.columns or (self.columns > 1 and self._wrap()):
            self._place([self.pen[character], self.pen[""]])

    def _wrap(self) -> bool:
        if modes.DECAWM in self.mode:
            self.grid.rows[self.cursor.y] = Wrapped(self.grid.rows[self.cursor.y])
            self.next_line()
        return modes.DECAWM in self.mode

    def _place(self, cells: list[Cell]) -> None:
        if modes.IRM in self.mode:
            self.insert_characters(len(cells))
        self.grid.put(self.cursor.y, self.cursor.x, cells)
        self.cursor.x += len(cells)

    def index(self) -> None:
        if self.cursor.y == self.margins.bottom:
            self.scroll_up(1)
            self.ensure_hbounds()
        else:
            self.cursor_down()

    def reverse_index(self) -> None:
        if self.cursor.y == self.margins.top:
            self.scroll_down(1)
        else:
            self.cursor_up()

    def next_line(self) -> None:
        self.index()
        self.carriage_return()

    def scroll_up(self, count: int) -> None:
        gone = self.grid.scroll_up(*self.margins, count or 1, self.pen.blank)
        if self.margins.top == 0 and not self.covered:
            self.history.extend(gone)

    def scroll_down(self, count: int) -> None:
        self.grid.scroll_down(*self.margins, count or 1, self.pen.blank)

    def insert_lines(self, count: int | None = None) -> None:
        if self.margins.top <= self.cursor.y <= self.margins.bottom:
            self.grid.scroll_down(self.cursor.y, self.margins.bottom, count or 1, self.pen.blank)
            self.carriage_return()

    def delete_lines(self, count: int | None = None) -> None:
        if self.margins.top <= self.cursor.y <= self.margins.bottom:
            self.grid.scroll_up(self.cursor.y, self.margins.bottom, count or 1, self.pen.blank)
            self.carriage_return()

    def insert_characters(self, count: int | None = None) -> None:
        self.grid.insert(self.cursor.y, self.cursor.x, count or 1, self.pen.blank)

    def delete_characters(self, count: int | None = None) -> None:
        self.grid.delete(self.cursor.y, self.cursor.x, count or 1, self.pen.blank)

    def erase_characters(self, count: int | None = None) -> None:
        self.grid.erase(self.cursor.y, self.cursor.x, self.cursor.x + (count or 1), self.pen.blank)

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        if how <= 2:
            start = self.cursor.x if how == 0 else 0
            end = self.cursor.x + 1 if how == 1 else self.columns
            self.grid.erase(self.cursor.y, start, end, self.pen.blank)
            if how != 1 and isinstance(row := self.grid.rows[self.cursor.y], Wrapped):
                self.grid.rows[self.cursor.y] = list(row)

    def erase_in_display(self, how: int = 0, *_: object, **__: object) -> None:
        if how <= 2:
            start = self.cursor.y + 1 if how == 0 else 0
            end = self.cursor.y if how == 1 else self.lines
            self.grid.erase_rows(start, end, self.pen.blank)
            self.erase_in_line(how)
        elif how == 3:
            self.history.clear()

    def alignment_display(self) -> None:
        self.grid.erase_rows(0, self.lines, Cell("E", PLAIN))
        self.set_margins()

    def cursor_up(self, count: int | None = None) -> None:
        top = self.margins.top if self.cursor.y >= self.margins.top else 0
        self.cursor.y = max(top, self.cursor.y - (count or 1))
        self.ensure_hbounds()

    def cursor_down(self, count: int | None = None) -> None:
        bottom = self.margins.bottom if self.cursor.y <= self.margins.bottom else self.lines - 1
        self.cursor.y = min(bottom, self.cursor.y + (count or 1))
        self.ensure_hbounds()

    def cursor_position(self, line: int | None = None, column: int | None = None) -> None:
        self.cursor_to_line(line)
        self.cursor_to_column(column)

    def tab(self) -> None:
        if self.cursor.x < self.columns:
            super().tab()

    def tab_forward(self, count: int) -> None:
        for _ in range(min(count or 1, len(self.tabstops) + 1)):
            self.tab()

    def tab_back(self, count: int) -> None:
        stops = [0, *sorted(stop for stop in self.tabstops if stop < self.cursor.x)]
        self.cursor.x = stops[max(0, len(stops) - (count or 1))]

    def set_tab_stop(self) -> None:
        self.tabstops.add(min(self.cursor.x, self.columns - 1))

    def set_margins(self, top: int | None = None, bottom: int | None = None) -> None:
        margins = Margins((top or 1) - 1, min(bottom or self.lines, self.lines) - 1)
        if margins.top < margins.bottom:
            self.margins = margins
            self.cursor_position()

    def save_cursor(self) -> None:
        self.saved = self.snapshot_cursor()

    def snapshot_cursor(self) -> SavedCursor:
        sets = self.g0_charset, self.g1_charset, self.charset
        return SavedCursor(self.cursor.x, self.cursor.y, self.pen, sets, modes.DECOM in self.mode)

    def restore_cursor(self, saved: SavedCursor | None = None) -> None:
        self.cursor.x, self.cursor.y, self.pen, sets, origin = saved or self.saved
        self.g0_charset, self.g1_charset, self.charset = sets
        (self.mode.add if origin else self.mode.discard)(modes.DECOM)
        self.ensure_hbounds()
        self.ensure_vbounds()

    def enter_alternate_screen(self) -> None:
        if not self.covered:
            self.covered = self.grid, self.snapshot_cursor()
            self.grid = Grid(self.columns, self.lines)

    def leave_alternate_screen(self, restore_cursor: bool) -> None:
        if self.covered:
            (self.grid, saved), self.covered = self.covered, None
            if restore_cursor:
                self.restore_cursor(saved)


def private(mode: int) -> int:
    """How pyte numbers a `CSI ? mode h`."""
    return mode << 5
