"""A screen as a PNG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw

from orchestra.errors import InvalidInput
from orchestra.workers.panes.client import ScreenRead
from orchestra.workers.panes.display.fonts import Font, Fonts
from orchestra.workers.panes.terminal.screen import Cell, new_screen
from orchestra.workers.panes.terminal.style import (
    BOLD,
    FAINT,
    HIDDEN,
    ITALIC,
    REVERSE,
    STRIKE,
    UNDERLINE,
    Colour,
    Style,
)

Rgb = tuple[int, int, int]

MARGIN = 8
BACKGROUND, FOREGROUND = (24, 24, 27), (228, 228, 231)
_MAX_PIXELS = 40_000_000
_LEVELS = (0, 95, 135, 175, 215, 255)
_PALETTE: list[Rgb] = [
    *[(0, 0, 0), (205, 49, 49), (13, 188, 121), (229, 229, 16)],
    *[(36, 114, 200), (188, 63, 188), (17, 168, 205), (229, 229, 229)],
    *[(102, 102, 102), (241, 76, 76), (35, 209, 139), (245, 245, 67)],
    *[(59, 142, 234), (214, 112, 214), (41, 184, 219), (255, 255, 255)],
    *[(red, green, blue) for red in _LEVELS for green in _LEVELS for blue in _LEVELS],
    *[(grey, grey, grey) for grey in range(8, 248, 10)],
]


@dataclass(frozen=True)
class Screenshot:
    png: bytes
    width: int
    height: int
    # The characters that no font has. Each is drawn as a box.
    missing: str


def draw(read: ScreenRead, font_files: Sequence[str] = ()) -> Screenshot:
    """`read` is a screen read in colour."""
    tiles = _Tiles(Fonts(font_files))
    size = (read.cols * tiles.width + 2 * MARGIN, read.rows * tiles.height + 2 * MARGIN)
    if size[0] * size[1] > _MAX_PIXELS:
        raise InvalidInput(f"A screen of {read.cols} by {read.rows} is too large to draw. Use read_pane.")
    screen = new_screen(read.cols, read.rows)
    screen.feed(read.text.replace("\n", "\r\n").encode(errors="replace"))
    caret = (read.caret.row, read.caret.column) if read.caret.visible else None
    image = Image.new("RGB", size, BACKGROUND)
    for y, row in enumerate(screen.rows()):
        for x, (text, style) in enumerate(row):
            if (y, x) == caret:
                style = style._replace(attributes=style.attributes ^ {REVERSE})
            if text:
                columns = 2 if x + 1 < len(row) and not row[x + 1].text else 1
                corner = (MARGIN + x * tiles.width, MARGIN + y * tiles.height)
                image.paste(tiles.of(Cell(text, style), columns), corner)
    png = io.BytesIO()
    image.save(png, "PNG")
    return Screenshot(png.getvalue(), *size, "".join(sorted(tiles.missing)))


class _Tiles:
    """The picture of each kind of cell, drawn once."""

    def __init__(self, fonts: Fonts) -> None:
        self._fonts = fonts
        self._drawn: dict[tuple[Cell, int], Image.Image] = {}
        self._baseline, descent = fonts.main.getmetrics()
        self.width, self.height = round(fonts.main.getlength("0")), self._baseline + descent
        self.missing: set[str] = set()

    def of(self, cell: Cell, columns: int) -> Image.Image:
        if (cell, columns) not in self._drawn:
            self._drawn[cell, columns] = self._draw(cell, columns * self.width)
        return self._drawn[cell, columns]

    def _draw(self, cell: Cell, width: int) -> Image.Image:
        text, attributes = cell.text, cell.style.attributes
        ink, paper = _colours(cell.style)
        tile = Image.new("RGB", (width, self.height), paper)
        pen = ImageDraw.Draw(tile)
        if HIDDEN in attributes:
            return tile
        if not text.isspace():
            face = self._fonts.face(BOLD in attributes, ITALIC in attributes) or self._fonts.main
            if (font := self._fonts.for_text(text, face)) is None:
                self.missing.add(text)
                pen.rectangle((1, 3, width - 2, self._baseline), outline=ink)
            elif font in (face, self._fonts.main) and font.getlength(text) <= width + 1:
                left = round((width - font.getlength(text)) / 2)
                pen.text((left, self._baseline), text, ink, font, anchor="ls")
            else:
                glyph = _fitted(text, font, ink, tile.size)
                tile.paste(glyph, ((width - glyph.width) // 2, (self.height - glyph.height) // 2), glyph)
        for attribute, y in ((UNDERLINE, self._baseline + 1), (STRIKE, self._baseline * 2 // 3)):
            if attribute in attributes:
                pen.line((0, y, width, y), ink)
        return tile


def _fitted(text: str, font: Font, ink: Rgb, room: tuple[int, int]) -> Image.Image:
    """A glyph that was not made for this grid, squeezed into its cell."""
    glyph = Image.new("RGBA", (max(round(font.getlength(text)), 1), sum(font.getmetrics())), (*ink, 0))
    ImageDraw.Draw(glyph).text((0, 0), text, ink, font, embedded_color=True)
    return glyph.resize((min(glyph.width, room[0]), min(glyph.height, room[1])), Image.Resampling.LANCZOS)


def _colours(style: Style) -> tuple[Rgb, Rgb]:
    ink, paper = _rgb(style.foreground, FOREGROUND), _rgb(style.background, BACKGROUND)
    if REVERSE in style.attributes:
        ink, paper = paper, ink
    if FAINT in style.attributes:
        red, green, blue = ((one + other) // 2 for one, other in zip(ink, paper, strict=True))
        ink = red, green, blue
    return ink, paper


def _rgb(colour: Colour, default: Rgb) -> Rgb:
    return _PALETTE[colour] if isinstance(colour, int) else colour or default
