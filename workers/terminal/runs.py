"""Rows of cells as runs of one style, which is how a page draws them."""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from orchestra.workers.terminal.screen import BLANK, Row
from orchestra.workers.terminal.style import Colour

_text, _style = itemgetter(0), itemgetter(1)


class Run(NamedTuple):
    text: str
    columns: int
    foreground: Colour
    background: Colour
    # As SGR numbers them.
    attributes: list[int]


def runs(row: Row) -> list[Run]:
    """Without the trailing blanks. A wide character is a run of its own, since no font makes it two cells."""
    end = len(row)
    while end and row[end - 1] == BLANK:
        end -= 1
    found = []
    for style, cells in groupby(row[:end], _style):
        look = (style.foreground, style.background, sorted(style.attributes))
        found += [Run(text, columns, *look) for text, columns in _pieces(list(map(_text, cells)))]
    return found


def _pieces(texts: list[str]) -> list[tuple[str, int]]:
    pieces, start = [], 0
    for _ in range(texts.count("")):
        wide = max(texts.index("", start) - 1, start)
        after = wide + (2 if texts[wide] else 1)
        pieces += [("".join(texts[start:wide]), wide - start), (texts[wide] or " ", after - wide)]
        start = after
    pieces.append(("".join(texts[start:]), len(texts) - start))
    return [piece for piece in pieces if piece[1]]
