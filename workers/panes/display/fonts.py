"""The fonts of this machine, and which of them can draw a character."""

import os
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from PIL import ImageFont

from orchestra.errors import InvalidInput

Font = ImageFont.FreeTypeFont

SIZE = 16
_FOLDERS = (
    *("~/.local/share/fonts", "~/.fonts", "/usr/local/share/fonts", "/usr/share/fonts"),
    *("~/Library/Fonts", "/Library/Fonts", "/System/Library/Fonts", "/mnt/c/Windows/Fonts"),
)
# Plain, bold, italic, and both.
_FAMILIES = (
    tuple(f"DejaVuSansMono{face}.ttf" for face in ("", "-Bold", "-Oblique", "-BoldOblique")),
    tuple(f"LiberationMono-{face}.ttf" for face in ("Regular", "Bold", "Italic", "BoldItalic")),
    tuple(f"NotoSansMono-{face}.ttf" for face in ("Regular", "Bold")),
    tuple(f"consola{face}.ttf" for face in ("", "b", "i", "z")),
    ("Menlo.ttc",),
)
# With the size to ask for: a font of bitmaps has only its own.
_FALLBACKS = {
    **dict.fromkeys(("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc"), SIZE),
    **dict.fromkeys(("DroidSansFallbackFull.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc"), SIZE),
    **dict.fromkeys(("msyh.ttc", "malgun.ttf"), SIZE),
    "NotoColorEmoji.ttf": 109,
    "Apple Color Emoji.ttc": 20,
    **dict.fromkeys(("seguiemj.ttf", "DejaVuSans.ttf", "NotoSansSymbols2-Regular.ttf"), SIZE),
    **dict.fromkeys(("Symbola_hint.ttf", "Apple Symbols.ttf", "Arial Unicode.ttf", "unifont.otf"), SIZE),
    **dict.fromkeys(("18x18ja.pcf.gz", "18x18ko.pcf.gz", "9x18.pcf.gz"), 18),
}
_IN_NO_FONT = "\U0010fffd"


class Fonts:
    """For one thread: FreeType's fonts cannot be shared."""

    def __init__(self, chosen: Sequence[str] = ()) -> None:
        self._chosen = [_load_chosen(path) for path in chosen]
        family = next((names for names in _FAMILIES if names[0] in installed()), ())
        faces: Sequence[Font | None] = self._chosen[:1] or [_load(name, SIZE) for name in family]
        own = ImageFont.load_default(SIZE)
        assert isinstance(own, Font), "Pillow was built without FreeType"
        self.main = next(filter(None, faces), own)
        self._faces = {index: face for index, face in enumerate(faces) if face}

    def face(self, bold: bool, italic: bool) -> Font | None:
        return self._faces.get(bold + 2 * italic)

    def for_text(self, text: str, preferred: Font) -> Font | None:
        if text.isascii() or _has(preferred, text[0]):
            return preferred
        return next((font for font in (self.main, *self._fallbacks) if _has(font, text[0])), None)

    @cached_property
    def _fallbacks(self) -> list[Font]:
        return [*self._chosen[1:], *filter(None, (_load(name, size) for name, size in _FALLBACKS.items()))]


@cache
def installed() -> dict[str, str]:
    """Paths by file name."""
    walks = (os.walk(os.path.expanduser(folder)) for folder in reversed(_FOLDERS))
    return {name: os.path.join(folder, name) for walk in walks for folder, _, names in walk for name in names}


def _load(name: str, size: int) -> Font | None:
    try:
        return Font(installed()[name], size)
    except (KeyError, OSError):  # It is not here, or this FreeType cannot read its format.
        return None


def _load_chosen(path: str) -> Font:
    try:
        return Font(Path(path).expanduser(), _FALLBACKS.get(Path(path).name, SIZE))
    except OSError as error:
        raise InvalidInput(f"The font {path} cannot be used: {error}. Correct terminals.fonts.") from None


def _has(font: Font, character: str) -> bool:
    """A font draws the same placeholder for every character that it lacks."""
    drawn, lacking = (font.getmask(one) for one in (character, _IN_NO_FONT))
    return all(drawn.size) and (drawn.size != lacking.size or bytes(drawn) != bytes(lacking))
