"""The bytes that xterm sends for a named key, a paste or the mouse."""

import re
from collections.abc import Sequence

from orchestra.errors import InvalidInput, did_you_mean
from orchestra.workers.panes.terminal.screen import Modes

_SHIFT, _ALT, _CTRL = 1, 2, 4
_MODIFIERS = {"shift": _SHIFT, "alt": _ALT, "meta": _ALT, "option": _ALT, "ctrl": _CTRL, "control": _CTRL}
_MODIFIER = re.compile(rf"({'|'.join(_MODIFIERS)})\s*[+-]\s*(?=.)", re.IGNORECASE)

_ALIASES = {"return": "enter", "esc": "escape", "pgup": "pageup", "pgdn": "pagedown", "del": "delete"}
_CHARACTERS = {"enter": "\r", "escape": "\x1b", "tab": "\t", "backtab": "\x1b[Z", "backspace": "\x7f"}
_CURSOR_KEYS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_LETTERED_KEYS = _CURSOR_KEYS | {"f1": "P", "f2": "Q", "f3": "R", "f4": "S"}
_NUMBERED_KEYS = {"insert": 2, "delete": 3, "pageup": 5, "pagedown": 6}
_NUMBERED_KEYS |= {f"f{key}": code for key, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), start=5)}
_NAMES = [*_CHARACTERS, "space", *_LETTERED_KEYS, *_NUMBERED_KEYS]

_WITH_CTRL = {" ": "\0", "?": "\x7f", "/": "\x1f"} | {
    chr(0x40 + code).lower(): chr(code) for code in range(32)
}
_WITH_MODIFIER = {("tab", _SHIFT): "\x1b[Z", ("backspace", _CTRL): "\b"}

_UNPASTEABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def encode_keys(names: Sequence[str], modes: Modes) -> bytes:
    sequences = [_encode(name.strip(), modes) for name in names]
    unknown = [name for name, sequence in zip(names, sequences, strict=True) if sequence is None]
    if unknown:
        raise InvalidInput(
            f"Unknown keys: {', '.join(map(repr, dict.fromkeys(unknown)))}."
            f"{did_you_mean(unknown[0].lower(), _NAMES)} A key is one character or one of "
            f"{', '.join(_NAMES)}, after any of ctrl+, alt+ and shift+."
        )
    return "".join(filter(None, sequences)).encode()


def encode_paste(text: str, modes: Modes) -> bytes:
    """With no ESC left in it, no text can close the bracket and go on as keystrokes."""
    data = _UNPASTEABLE.sub("", text).replace("\r\n", "\r").replace("\n", "\r").encode(errors="replace")
    return b"\x1b[200~" + data + b"\x1b[201~" if modes.bracketed_paste else data


def encode_mouse(action: str, button: int, column: int, row: int, modes: Modes) -> bytes:
    """A press, a release or a drag, if the program asked for it. `button` is xterm's number, with its bits
    for modifiers and the wheel. The column and the row count from 0."""
    if not modes.mouse or (action == "drag" and modes.mouse == "clicks"):
        return b""
    code = button + 32 * (action == "drag")
    if modes.sgr_mouse:
        return f"\x1b[<{code};{column + 1};{row + 1}{'m' if action == 'release' else 'M'}".encode()
    # The older form has a byte for each number, and does not say which button was released.
    numbers = (code | 3 * (action == "release"), column + 1, row + 1)
    return b"\x1b[M" + bytes(32 + number for number in numbers) if max(numbers) < 224 else b""


def _encode(name: str, modes: Modes) -> str | None:
    held = 0
    while modifier := _MODIFIER.match(name):
        held |= _MODIFIERS.get(modifier[1].lower(), 0)
        name = name[modifier.end() :]
    if held or len(name) > 1:
        name = _ALIASES.get(name.lower(), name.lower())
    if name in _NUMBERED_KEYS:
        return f"\x1b[{_NUMBERED_KEYS[name]}{f';{held + 1}' if held else ''}~"
    if name in _LETTERED_KEYS:
        unmodified = "[" if name in _CURSOR_KEYS and not modes.application_cursor else "O"
        return f"\x1b{f'[1;{held + 1}' if held else unmodified}{_LETTERED_KEYS[name]}"
    character = _character(" " if name == "space" else name, held & ~_ALT)
    return character and ("\x1b" if held & _ALT else "") + character


def _character(name: str, held: int) -> str | None:
    if name in _CHARACTERS:
        # Where a terminal cannot tell a modified key from the plain one, it sends the plain one.
        return _WITH_MODIFIER.get((name, held), _CHARACTERS[name])
    if len(name) != 1 or not name.isprintable():
        return None
    if held & _CTRL:
        return _WITH_CTRL.get(name)
    return name.upper() if held else name
