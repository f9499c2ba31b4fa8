"""Rows of cells as text."""

from itertools import groupby
from operator import itemgetter

from orchestra.workers.terminal.screen import BLANK, Row
from orchestra.workers.terminal.style import PLAIN, sgr

_text, _style = itemgetter(0), itemgetter(1)


def plain(row: Row) -> str:
    return "".join(map(_text, row)).rstrip(" ")


def coloured(row: Row) -> str:
    """The row with SGR sequences. It starts and ends in the plain style, so rows can be taken apart."""
    end = len(row)
    while end and row[end - 1] == BLANK:
        end -= 1
    parts = []
    pen = PLAIN
    for style, cells in groupby(row[:end], _style):
        parts += [sgr(style) if style != pen else "", *map(_text, cells)]
        pen = style
    return "".join(parts) + (sgr(PLAIN) if pen != PLAIN else "")
