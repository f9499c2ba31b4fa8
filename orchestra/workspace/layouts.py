"""The six layouts, and where each puts a tab's panes."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import mean
from typing import Literal, NamedTuple

from orchestra.workspace.tabs import Arrangement

Layout = Literal["auto", "single", "columns", "rows", "grid", "main-stack"]

# Each with its label and description.
LAYOUTS: dict[Layout, tuple[str, str]] = {
    "auto": ("Automatic", "Single for one pane, columns for two or three, a grid for more."),
    "single": ("Single", "The focused pane fills the tab. The others keep running."),
    "columns": ("Columns", "Side by side, as wide as `sizes` says."),
    "rows": ("Rows", "One above another, as tall as `sizes` says."),
    "grid": ("Grid", "A grid, as square as it can be. A short last row is stretched."),
    "main-stack": (
        "Main + Stack",
        "The first pane takes `mainFraction` of the width, the rest stack beside it.",
    ),
}
MAIN_FRACTION = 0.6
_THINNEST = 0.05


class Rectangle(NamedTuple):
    """In fractions of the tab, from its top left corner."""

    x: float
    y: float
    width: float
    height: float


def resolve(layout: str, count: int) -> str:
    if layout != "auto":
        return layout
    return "single" if count == 1 else "columns" if count <= 3 else "grid"


def focused(pane_ids: Sequence[str], arrangement: Arrangement) -> str:
    return arrangement.focused if arrangement.focused and arrangement.focused in pane_ids else pane_ids[0]


def rectangles(layout: str, pane_ids: Sequence[str], arrangement: Arrangement) -> dict[str, Rectangle]:
    """By pane id. A pane that is hidden behind another has none."""
    layout = resolve(layout, len(pane_ids))
    if arrangement.zoomed and arrangement.zoomed in pane_ids:
        return {arrangement.zoomed: Rectangle(0, 0, 1, 1)}
    if layout == "single" or len(pane_ids) == 1:
        return {focused(pane_ids, arrangement): Rectangle(0, 0, 1, 1)}
    # A pane that came later gets an average share.
    usual = mean([arrangement.sizes[one] for one in pane_ids if one in arrangement.sizes] or [1])
    sizes = [arrangement.sizes.get(one, usual) for one in pane_ids]
    if layout == "columns":
        found = [Rectangle(x, 0, width, 1) for x, width in _split(sizes)]
    elif layout == "rows":
        found = [Rectangle(0, y, 1, height) for y, height in _split(sizes)]
    elif layout == "grid":
        found = _grid(len(pane_ids))
    else:
        asked = MAIN_FRACTION if arrangement.main_fraction is None else arrangement.main_fraction
        main = min(max(asked, _THINNEST), 1 - _THINNEST)
        stack = [Rectangle(main, y, 1 - main, height) for y, height in _split(sizes[1:])]
        found = [Rectangle(0, 0, main, 1), *stack]
    return dict(zip(pane_ids, found, strict=True))


def _grid(count: int) -> list[Rectangle]:
    columns = math.ceil(math.sqrt(count))
    rows = [min(columns, count - before) for before in range(0, count, columns)]
    return [
        Rectangle(x, y, width, height)
        for in_row, (y, height) in zip(rows, _split([1] * len(rows)), strict=True)
        for x, width in _split([1] * in_row)
    ]


def _split(sizes: Sequence[float]) -> list[tuple[float, float]]:
    """The start and the length of each part of a whole."""
    total = sum(sizes)
    shares = [size / total for size in sizes]
    return list(zip(accumulate(shares, initial=0.0), shares, strict=False))
