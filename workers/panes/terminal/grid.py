"""A rectangle of cells, in which a wide character is never left with one half."""

from collections.abc import Sequence
from functools import lru_cache

from wcwidth import wcwidth

from orchestra.workers.panes.terminal.screen import BLANK, Cell
from orchestra.workers.panes.terminal.style import Style

MAX_CELL_TEXT = 16
_MAX_SHARED_CELLS = 256

width_of = lru_cache(maxsize=8192)(wcwidth)


class Pen(dict[str, Cell]):
    """The cells of one style, by their text. Sharing them makes a screen cost a pointer a cell."""

    def __init__(self, style: Style) -> None:
        self.style = style
        # Erasing keeps the background and nothing else.
        self.blank = Cell(" ", Style(background=style.background))

    def __missing__(self, text: str) -> Cell:
        cell = Cell(text, self.style)
        if len(self) < _MAX_SHARED_CELLS:
            self[text] = cell
        return cell


pen_for = lru_cache(maxsize=512)(Pen)


class Grid:
    def __init__(self, cols: int, rows: int) -> None:
        self.cols = cols
        self.rows = [[BLANK] * cols for _ in range(rows)]

    def put(self, y: int, x: int, cells: Sequence[Cell]) -> None:
        """The cells must fit."""
        row, end = self.rows[y], x + len(cells)
        _part(row, x)
        _part(row, end)
        row[x:end] = cells

    def combine(self, y: int, x: int, mark: str) -> None:
        """Add a character of no width to the one that ends before column `x`."""
        row = self.rows[y]
        x -= 1 if row[x - 1].text else 2
        row[x] = Cell((row[x].text + mark)[:MAX_CELL_TEXT], row[x].style)

    def erase(self, y: int, start: int, end: int, blank: Cell) -> None:
        self.put(y, start, [blank] * (min(end, self.cols) - start))

    def erase_rows(self, start: int, end: int, blank: Cell) -> None:
        self.rows[start:end] = self._blank_rows(end - start, blank)

    def insert(self, y: int, x: int, count: int, blank: Cell) -> None:
        row, count = self.rows[y], min(count, self.cols - x)
        _part(row, x)
        _part(row, self.cols - count)
        row[x:] = [blank] * count + row[x : self.cols - count]

    def delete(self, y: int, x: int, count: int, blank: Cell) -> None:
        row, count = self.rows[y], min(count, self.cols - x)
        _part(row, x)
        _part(row, x + count)
        row[x:] = row[x + count :] + [blank] * count

    def scroll_up(self, top: int, bottom: int, count: int, blank: Cell) -> list[list[Cell]]:
        """Gives the rows that left."""
        count = min(count, bottom + 1 - top)
        gone = self.rows[top : top + count]
        self.rows[bottom + 1 : bottom + 1] = self._blank_rows(count, blank)
        del self.rows[top : top + count]
        return gone

    def scroll_down(self, top: int, bottom: int, count: int, blank: Cell) -> None:
        count = min(count, bottom + 1 - top)
        del self.rows[bottom + 1 - count : bottom + 1]
        self.rows[top:top] = self._blank_rows(count, blank)

    def resize(self, cols: int, rows: int, keep: int) -> int:
        """Cut or pad, without losing row `keep`. Gives the number of rows that left at the top."""
        gone = max(0, keep + 1 - rows)
        self.rows = self.rows[gone : gone + rows]
        for row in self.rows:
            _part(row, cols)
            row[cols:] = [BLANK] * (cols - self.cols)
        self.cols = cols
        self.rows += self._blank_rows(rows - len(self.rows), BLANK)
        return gone

    def _blank_rows(self, count: int, blank: Cell) -> list[list[Cell]]:
        return [[blank] * self.cols for _ in range(count)]


def _part(row: list[Cell], x: int) -> None:
    """Before a row is cut at `x`: blank a wide character that lies across the cut."""
    if x < len(row) and not row[x].text:
        row[x - 1] = row[x] = BLANK
