"""A libghostty terminal, read as our cells. Everything that calls the native library is here."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from pyghostty import Terminal, ffi, lib
from pyghostty.core import check, union_fn

from orchestra.workers.panes.terminal import style
from orchestra.workers.panes.terminal.grid import pen_for, width_of
from orchestra.workers.panes.terminal.screen import BLANK, Cell, Wrapped
from orchestra.workers.panes.terminal.style import PLAIN, Colour, Style

_ATTRIBUTES = {
    "bold": style.BOLD,
    "faint": style.FAINT,
    "italic": style.ITALIC,
    "underline": style.UNDERLINE,
    "blink": style.BLINK,
    "inverse": style.REVERSE,
    "invisible": style.HIDDEN,
    "strikethrough": style.STRIKE,
}
_STYLE_SIZE = ffi.sizeof("GhosttyStyle")
# `Terminal.ref` does the same, ten times more slowly.
_find_place = union_fn(
    "ghostty_terminal_grid_ref", "GhosttyResult(*)(GhosttyTerminal, GhosttyPointS, GhosttyGridRef*)"
)


@lru_cache(maxsize=8192)
def draws_alike(character: str) -> bool:
    """Whether it takes cells of its own here, and as many as on a `Grid`."""
    if "\ud800" <= character <= "\udfff":  # Stands for a byte that is not UTF-8.
        return False
    return bool(0 < width_of(character) == lib.ghostty_unicode_codepoint_width(ord(character)))


class Ghostty:
    def __init__(self, cols: int, rows: int) -> None:
        self._terminal = Terminal(cols, rows, scrollback=0)
        self._handle = self._terminal._t[0]
        option = lib.GHOSTTY_TERMINAL_OPT_SCROLLBACK_MAX_BYTES
        check(lib.ghostty_terminal_set(self._handle, option, ffi.new("size_t*", 0)), "Dropping scrollback")

    def write(self, output: bytes) -> None:
        self._terminal.feed(output)

    def cursor(self) -> tuple[int, int]:
        """The column and the row. After a full row, the column is one past the last."""
        x, y = self._terminal.cursor
        is_full = self._terminal.get("cursor_pending_wrap", "bool")
        return (self._terminal.get("cols") if is_full else x), y

    def shows_cursor(self) -> bool:
        return bool(self._terminal.get("cursor_visible", "bool"))

    def pen(self) -> Style:
        pen = ffi.new("GhosttyStyle*", [_STYLE_SIZE])
        check(lib.ghostty_terminal_get(self._handle, lib.GHOSTTY_TERMINAL_DATA_CURSOR_STYLE, pen), "The pen")
        return _style(pen)

    def rows(self) -> list[list[Cell]]:
        # A cell is a number. Its style is an index into a table that each page of rows has of its own.
        pages: dict[Any, _Page] = defaultdict(_Page)
        point = ffi.new("GhosttyPointS*", [lib.GHOSTTY_POINT_TAG_ACTIVE])
        place, rows = self._terminal.ref(0, 0), []
        raw, wraps = ffi.new("GhosttyRow*"), ffi.new("bool*")
        for y, numbers in enumerate(self._numbers()):
            point.value.y = y
            check(_find_place(self._handle, point[0], place), "A row")
            check(lib.ghostty_grid_ref_row(place, raw), "A row")
            check(lib.ghostty_row_get(raw[0], lib.GHOSTTY_ROW_DATA_WRAP, wraps), "A row's end")
            cells = pages[place.node].cells(numbers, place)
            rows.append(Wrapped(cells) if wraps[0] else cells)
        return rows

    def _numbers(self) -> list[list[int]]:
        view, rows = ffi.new("GhosttyCellsView*"), []
        with (
            _made("GhosttyRenderState*", "render_state") as state,
            _made("GhosttyRenderStateRowIterator*", "render_state_row_iterator") as row,
        ):
            check(lib.ghostty_render_state_update(state[0], self._handle), "Rendering")
            check(
                lib.ghostty_render_state_get(state[0], lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, row),
                "Rows",
            )
            while lib.ghostty_render_state_row_iterator_next(row[0]):
                cells = lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS_RAW
                check(lib.ghostty_render_state_row_get(row[0], cells, view), "Cells")
                rows.append(ffi.unpack(view.ptr, view.len))
        return rows


class _Content(NamedTuple):
    text: str
    style_id: int = 0
    # Of a cell that has no style of the page's.
    own_style: Style = PLAIN


class _Page:
    """Asks the library about each different cell and style once."""

    def __init__(self) -> None:
        self._cells: dict[int, Cell] = {0: BLANK}
        self._styles: dict[int, Style] = {}

    def cells(self, numbers: list[int], place: Any) -> list[Cell]:
        known = self._cells.get
        return [known(number) or self._read(number, place, x) for x, number in enumerate(numbers)]

    def _read(self, number: int, place: Any, x: int) -> Cell:
        place.x = x
        content = _content(number)
        if content.style_id and content.style_id not in self._styles:
            found = ffi.new("GhosttyStyle*", [_STYLE_SIZE])
            check(lib.ghostty_grid_ref_style(place, found), "A style")
            self._styles[content.style_id] = _style(found)
        pen = pen_for(self._styles.get(content.style_id, content.own_style))
        return self._cells.setdefault(number, pen[content.text])


@contextmanager
def _made(pointer: str, name: str) -> Iterator[Any]:
    made = ffi.new(pointer)
    check(getattr(lib, f"ghostty_{name}_new")(ffi.NULL, made), name)
    try:
        yield made
    finally:
        getattr(lib, f"ghostty_{name}_free")(made[0])


@lru_cache(maxsize=4096)
def _content(number: int) -> _Content:
    def get(name: str, kind: str) -> Any:
        value = ffi.new(f"{kind}*")
        check(lib.ghostty_cell_get(number, getattr(lib, f"GHOSTTY_CELL_DATA_{name}"), value), name)
        return value

    tag, width = get("CONTENT_TAG", "int")[0], get("WIDE", "int")[0]
    if width == lib.GHOSTTY_CELL_WIDE_SPACER_HEAD:
        return _Content(" ")
    if tag == lib.GHOSTTY_CELL_CONTENT_BG_COLOR_PALETTE:
        return _Content(" ", own_style=Style(background=get("COLOR_PALETTE", "uint8_t")[0]))
    if tag == lib.GHOSTTY_CELL_CONTENT_BG_COLOR_RGB:
        rgb = get("COLOR_RGB", "GhosttyColorRgb")
        return _Content(" ", own_style=Style(background=(rgb.r, rgb.g, rgb.b)))
    is_tail = width == lib.GHOSTTY_CELL_WIDE_SPACER_TAIL
    return _Content(
        "" if is_tail else chr(get("CODEPOINT", "uint32_t")[0] or ord(" ")),
        get("STYLE_ID", "uint16_t")[0],
    )


def _style(found: Any) -> Style:
    attributes = frozenset(code for name, code in _ATTRIBUTES.items() if getattr(found, name))
    return Style(_colour(found.fg_color), _colour(found.bg_color), attributes)


def _colour(found: Any) -> Colour:
    if found.tag == lib.GHOSTTY_STYLE_COLOR_RGB:
        return found.value.rgb.r, found.value.rgb.g, found.value.rgb.b
    return found.value.palette if found.tag == lib.GHOSTTY_STYLE_COLOR_PALETTE else None


def _warm_up() -> None:
    """cffi takes 10 ms over each type's first use. That should not hold up panes that are running."""
    ghostty = Ghostty(2, 1)
    ghostty.cursor()
    ghostty.pen()
    ghostty.rows()


_warm_up()
