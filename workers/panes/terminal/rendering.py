"""Rows of cells as plain text, as text with colour sequences, or as styled runs for the web page."""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from orchestra.workers.panes.terminal.screen import BLANK, Row
from orchestra.workers.panes.terminal.style import PLAIN, Colour, sgr

_text, _style = itemgetter(0), itemgetter(1)


def plain(row: Row) -> str:
    return "".join(map(_text, row)).rstrip(" ")


def coloured(row: Row, whole: bool = False) -> str:
    """The row with SGR sequences. It starts and ends in the plain style, so rows can be taken apart."""
    parts = []
    pen = PLAIN
    for style, cells in groupby(row if whole else _trimmed(row), _style):
        parts += [sgr(style) if style != pen else "", *map(_text, cells)]
        pen = style
    return "".join(parts) + (sgr(PLAIN) if pen != PLAIN else "")


class Run(NamedTuple):
    text: str
    columns: int
    foreground: Colour
    background: Colour
    attributes: list[int]  # As SGR numbers them.


def runs(row: Row) -> list[Run]:
    """Without the trailing blanks. A wide character is a run of its own, since no font makes it two cells."""
    found = []
    for style, cells in groupby(_trimmed(row), _style):
        look = (style.foreground, style.background, sorted(style.attributes))
        found += [Run(text, columns, *look) for text, columns in _pieces(list(map(_text, cells)))]
    return found


def _trimmed(row: Row) -> Row:
    end = len(row)
    while end and row[end - 1] == BLANK:
        end -= 1
    return row[:end]


def _pieces(texts: list[str]) -> list[tuple[str, int]]:
    pieces, start = [], 0
    for _ in range(texts.count("")):
        wide = max(texts.index("", start) - 1, start)
        after = wide + (2 if texts[wide] else 1)
        pieces += [("".join(texts[start:wide]), wide - start), (texts[wide] or " ", after - wide)]
        start = after
    pieces.append(("".join(texts[start:]), len(texts) - start))
    return [piece for piece in pieces if piece[1]]
