"""Colours and attributes, to and from the SGR sequences that set them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

# The default, an index into the 256-colour palette, or red, green and blue.
Colour = None | int | tuple[int, int, int]

BOLD, FAINT, ITALIC, UNDERLINE, BLINK, REVERSE, HIDDEN, STRIKE = 1, 2, 3, 4, 5, 7, 8, 9

_SETS = {code: code for code in (BOLD, FAINT, ITALIC, UNDERLINE, BLINK, REVERSE, HIDDEN, STRIKE)}
_SETS |= {6: BLINK, 21: UNDERLINE}
_CLEARS = {22: {BOLD, FAINT}} | {
    20 + code: {code} for code in (ITALIC, UNDERLINE, BLINK, REVERSE, HIDDEN, STRIKE)
}
_FOREGROUNDS = {30 + n: n for n in range(8)} | {90 + n: 8 + n for n in range(8)}
_FOREGROUND, _BACKGROUND, _UNDERLINE_COLOUR = 38, 48, 58


class Style(NamedTuple):
    foreground: Colour = None
    background: Colour = None
    attributes: frozenset[int] = frozenset()


PLAIN = Style()


@lru_cache(maxsize=4096)
def apply_sgr(style: Style, parameters: str) -> Style:
    """The style after `CSI parameters m`."""
    foreground, background, attributes = style
    groups = ([int(part or 0) for part in group.split(":")] for group in parameters.split(";"))
    for code, *details in groups:
        if code == 0:
            foreground, background, attributes = PLAIN
        elif code in (_FOREGROUND, _BACKGROUND, _UNDERLINE_COLOUR):
            colour = _extended_colour(details or _take_colour(groups))
            if colour is not None and code == _FOREGROUND:
                foreground = colour
            elif colour is not None and code == _BACKGROUND:
                background = colour
        elif code == UNDERLINE and details == [0]:
            attributes -= {UNDERLINE}
        elif code in _SETS:
            attributes |= {_SETS[code]}
        elif code in _CLEARS:
            attributes -= _CLEARS[code]
        elif code in _FOREGROUNDS or code == 39:
            foreground = _FOREGROUNDS.get(code)
        elif code - 10 in _FOREGROUNDS or code == 49:
            background = _FOREGROUNDS.get(code - 10)
    return Style(foreground, background, attributes)


@lru_cache(maxsize=4096)
def sgr(style: Style) -> str:
    """The sequence that selects this style, whatever came before."""
    codes = [0, *sorted(style.attributes), *_codes(style.foreground, 30), *_codes(style.background, 40)]
    return f"\x1b[{';'.join(map(str, codes))}m"


def _take_colour(groups: Iterator[list[int]]) -> list[int]:
    """In the form with semicolons, a colour's details are the parameters after it."""
    kind = next(groups, [0])[0]
    return [kind, *(group[0] for group in islice(groups, {5: 1, 2: 3}.get(kind, 0)))]


def _extended_colour(details: list[int]) -> Colour:
    match details:
        case [5, index] if index < 256:
            return index
        case [2, red, green, blue] | [2, _, red, green, blue, *_] if max(red, green, blue) < 256:
            return red, green, blue
    return None


def _codes(colour: Colour, base: int) -> list[int]:
    if colour is None:
        return []
    if isinstance(colour, tuple):
        return [base + 8, 2, *colour]
    if colour < 16:
        return [base + colour if colour < 8 else base + 52 + colour]
    return [base + 8, 5, colour]
