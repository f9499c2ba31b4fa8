"""The terminal emulator: which sequence does what, and the answers to queries. No input may make it raise."""

import re
from collections.abc import Callable, Sequence

from pyte import modes

from orchestra.workers.panes.terminal.grid import Grid, pen_for
from orchestra.workers.panes.terminal.pyte_fixes import FixedScreen, SavedCursor, private
from orchestra.workers.panes.terminal.rendering import coloured
from orchestra.workers.panes.terminal.screen import Caret, Modes, MouseMode, Row, Wrapped
from orchestra.workers.panes.terminal.style import apply_sgr, sgr
from orchestra.workers.process.escapes import TOKEN

_ORIGIN, _KEYPAD, _PASTE = 6, 66, 2004
_ALTERNATE_SCREENS = (47, 1047, 1049)
# Cursor keys, origin, wrapping, the caret, the keypad, the mouse, focus and paste.
_PRIVATE_MODES = (1, _ORIGIN, 7, 25, _KEYPAD, 1000, 1002, 1003, 1004, 1006, _PASTE)
_MOUSE: tuple[tuple[int, MouseMode], ...] = ((1003, "moves"), (1002, "drags"), (1000, "clicks"))
_MODES = (modes.IRM, modes.LNM)

_PARAMETERS = re.compile(r"([<-?]?)((?:[0-9]{0,9}[;:]){0,64}[0-9]{0,9})([ -/]?)")

_CONTROLS: dict[str, Callable[[FixedScreen], None]] = {
    "\b": FixedScreen.backspace,
    "\t": FixedScreen.tab,
    "\n": FixedScreen.linefeed,
    "\v": FixedScreen.linefeed,
    "\f": FixedScreen.linefeed,
    "\r": FixedScreen.carriage_return,
    "\x0e": FixedScreen.shift_out,
    "\x0f": FixedScreen.shift_in,
}
_ESCAPES: dict[str, Callable[[FixedScreen], None]] = {
    "7": FixedScreen.save_cursor,
    "8": FixedScreen.restore_cursor,
    "D": FixedScreen.index,
    "E": FixedScreen.next_line,
    "H": FixedScreen.set_tab_stop,
    "M": FixedScreen.reverse_index,
    "c": FixedScreen.reset,
    "#8": FixedScreen.alignment_display,
    "=": lambda screen: screen.mode.add(private(_KEYPAD)),
    ">": lambda screen: screen.mode.discard(private(_KEYPAD)),
}
# The CSI commands that take one number.
_COMMANDS: dict[str, Callable[[FixedScreen, int], None]] = {
    "@": FixedScreen.insert_characters,
    "A": FixedScreen.cursor_up,
    "B": FixedScreen.cursor_down,
    "C": FixedScreen.cursor_forward,
    "D": FixedScreen.cursor_back,
    "E": FixedScreen.cursor_down1,
    "F": FixedScreen.cursor_up1,
    "G": FixedScreen.cursor_to_column,
    "I": FixedScreen.tab_forward,
    "J": FixedScreen.erase_in_display,
    "?J": FixedScreen.erase_in_display,
    "K": FixedScreen.erase_in_line,
    "?K": FixedScreen.erase_in_line,
    "L": FixedScreen.insert_lines,
    "M": FixedScreen.delete_lines,
    "P": FixedScreen.delete_characters,
    "S": FixedScreen.scroll_up,
    "T": FixedScreen.scroll_down,
    "X": FixedScreen.erase_characters,
    "Z": FixedScreen.tab_back,
    "`": FixedScreen.cursor_to_column,
    "a": FixedScreen.cursor_forward,
    "d": FixedScreen.cursor_to_line,
    "e": FixedScreen.cursor_down,
    "g": FixedScreen.clear_tab_stop,
    "s": lambda screen, _: screen.save_cursor(),
    "u": lambda screen, _: screen.restore_cursor(),
    "!p": lambda screen, _: screen.soft_reset(),
}
_FIXED_ANSWERS = {
    ("c", 0): "\x1b[?1;2c",
    (">c", 0): "\x1b[>0;0;0c",
    (">q", 0): "\x1bP>|orchestra\x1b\\",
    ("n", 5): "\x1b[0n",
}
_COLOUR_ANSWERS = {"10;?": "\x1b]10;rgb:e5e5/e5e5/e5e5\x1b\\", "11;?": "\x1b]11;rgb:0000/0000/0000\x1b\\"}


class PyteScreen:
    piece_bytes = 512  # How much it can be fed at once without holding up other panes.

    def __init__(self, cols: int, rows: int, history: int) -> None:
        self._screen = FixedScreen(cols, rows, history)
        self._repeatable = ""

    def feed(self, data: bytes) -> bytes:
        """Take output that is cut between sequences (see `Joiner`), and answer any queries in it."""
        screen = self._screen
        answers = []
        for token in TOKEN.finditer(data.decode(errors="replace")):
            kind = token.lastgroup
            if kind == "text":
                screen.draw(token[0])
                self._repeatable = token[0][-1]
                continue
            if kind == "command":
                answers.append(self._command(token["parameters"], token["command"]))
            elif kind == "control" and token[0] in _CONTROLS:
                _CONTROLS[token[0]](screen)
            elif kind == "escape":
                self._escape(token["escape"])
            elif kind == "osc":
                answers.append(_COLOUR_ANSWERS.get(token["osc"], ""))
            self._repeatable = ""
        return "".join(answers).encode()

    def resize(self, cols: int, rows: int) -> None:
        self._screen.resize(rows, cols)

    def rows(self) -> Sequence[Row]:
        """The visible cells, valid until the next change."""
        return self._screen.grid.rows

    def height(self) -> int:
        return self._screen.lines

    def history(self) -> Sequence[Row]:
        """The rows that scrolled off the top, oldest first."""
        return self._screen.history

    def caret(self) -> Caret:
        screen = self._screen
        return Caret(screen.cursor.y, min(screen.cursor.x, screen.columns - 1), modes.DECTCEM in screen.mode)

    def modes(self) -> Modes:
        return Modes(
            bracketed_paste=self._is_set(_PASTE),
            application_cursor=self._is_set(1),
            alternate_screen=self._screen.covered is not None,
            mouse=next((name for mode, name in _MOUSE if self._is_set(mode)), ""),
            sgr_mouse=self._is_set(1006),
        )

    def scrolls_whole(self) -> bool:
        """True if no scroll region is set, so that line feeds can push out every row."""
        return self._screen.margins == (0, self._screen.lines - 1)

    def repaint(self) -> bytes:
        """Output that brings a terminal of the same size into this state."""
        screen = self._screen
        neutral = _place(SavedCursor())
        # The viewer may be in any state: it can have missed output.
        parts = ["\x1b[?1049l\x1b[r\x1b[4l\x1b[?7h", neutral]
        if screen.covered:
            parts += [_paint(screen.covered[0]), _place(screen.covered[1]), "\x1b[?1049h", neutral]
        parts.append(_paint(screen.grid))
        if screen.tabstops != set(range(8, screen.columns, 8)):
            parts += ["\x1b[3g", *(f"\x1b[{stop + 1}G\x1bH" for stop in screen.tabstops)]
        parts += [_place(screen.saved), "\x1b7", neutral]
        if not self.scrolls_whole():
            parts.append(f"\x1b[{screen.margins.top + 1};{screen.margins.bottom + 1}r")
        cursor = screen.snapshot_cursor()
        if cursor.x == screen.columns:
            # No move leaves the cursor about to wrap: only printing the row again does.
            cells = "".join(sgr(cell.style) + cell.text for cell in screen.grid.rows[cursor.y])
            parts += [_place(SavedCursor(y=cursor.y, origin=cursor.origin), screen.margins.top), cells]
            parts.append(_pen(cursor))
        else:
            parts.append(_place(cursor, screen.margins.top))
        parts += [f"\x1b[?{n}{'h' if self._is_set(n) else 'l'}" for n in self._modes_to_repaint()]
        parts += [f"\x1b[{n}{'h' if n in screen.mode else 'l'}" for n in _MODES]
        return "".join(parts).encode()

    def _modes_to_repaint(self) -> list[int]:
        # Those that are off go first, because turning one mouse mode off turns them all off.
        return sorted((n for n in _PRIVATE_MODES if n != _ORIGIN), key=self._is_set)

    def _is_set(self, mode: int) -> bool:
        return (
            self._screen.covered is not None
            if mode in _ALTERNATE_SCREENS
            else private(mode) in self._screen.mode
        )

    def _escape(self, name: str) -> None:
        if name in _ESCAPES:
            _ESCAPES[name](self._screen)
        elif len(name) == 2 and name[0] == "(":
            self._screen.g0_charset = name[1]
        elif len(name) == 2 and name[0] == ")":
            self._screen.g1_charset = name[1]

    def _command(self, parameters: str, final: str) -> str:
        screen = self._screen
        if not (parsed := _PARAMETERS.fullmatch(parameters)):
            return ""
        prefix, digits, intermediate = parsed.groups()
        name = prefix + intermediate + final
        if name == "m":
            screen.pen = pen_for(apply_sgr(screen.pen.style, digits))
            return ""
        if ":" in digits:
            return ""
        numbers = [int(number or 0) for number in digits.split(";")]
        if name in _COMMANDS:
            _COMMANDS[name](screen, numbers[0])
        elif name in ("H", "f"):
            screen.cursor_position(*numbers[:2])
        elif name == "r":
            screen.set_margins(*numbers[:2])
        elif name == "b":
            screen.draw(self._repeatable * min(numbers[0] or 1, screen.columns))
        elif name in ("h", "l"):
            (screen.mode.update if final == "h" else screen.mode.difference_update)({*numbers} & {*_MODES})
        elif name in ("?h", "?l"):
            for number in numbers:
                self._switch(number, on=final == "h")
        else:
            return self._answer(name, numbers[0])
        return ""

    def _switch(self, mode: int, on: bool) -> None:
        screen = self._screen
        if mode in _ALTERNATE_SCREENS and on:
            screen.enter_alternate_screen()
        elif mode in _ALTERNATE_SCREENS:
            screen.leave_alternate_screen(restore_cursor=mode == 1049)
        elif mode == 1048:
            (screen.save_cursor if on else screen.restore_cursor)()
        elif mode in _PRIVATE_MODES:
            (screen.set_mode if on else screen.reset_mode)(mode, private=True)

    def _answer(self, name: str, number: int) -> str:
        screen = self._screen
        if name in ("n", "?n") and number == 6:
            row = screen.cursor.y - (screen.margins.top if self._is_set(_ORIGIN) else 0)
            return f"\x1b[{name[:-1]}{row + 1};{self.caret().column + 1}R"
        if name == "?$p":
            is_known = number in _PRIVATE_MODES + _ALTERNATE_SCREENS
            return f"\x1b[?{number};{2 - self._is_set(number) if is_known else 0}$y"
        if name == "$p":
            return f"\x1b[{number};{2 - (number in screen.mode) if number in _MODES else 0}$y"
        if (name, number) == ("t", 18):
            return f"\x1b[8;{screen.lines};{screen.columns}t"
        return _FIXED_ANSWERS.get((name, number), "")


def _paint(grid: Grid) -> str:
    parts = ["\x1b[2J"]
    for y, row in enumerate(grid.rows):
        if isinstance(row, Wrapped) and y + 1 < len(grid.rows):
            # Only printing past its end tells a terminal that a row wraps.
            parts.append(f"\x1b[{y + 1}H{coloured(row, whole=True)} ")
        elif text := coloured(row):
            parts.append(f"\x1b[{y + 1}H{text}")
    return "".join(parts)


def _place(cursor: SavedCursor, top: int = 0) -> str:
    row = cursor.y - (top if cursor.origin else 0)
    return f"\x1b[?6{'h' if cursor.origin else 'l'}\x1b[{row + 1};{cursor.x + 1}H{_pen(cursor)}"


def _pen(cursor: SavedCursor) -> str:
    g0, g1, shifted = cursor.charsets
    return f"{sgr(cursor.pen.style)}\x1b({g0}\x1b){g1}" + ("\x0e" if shifted else "\x0f")
