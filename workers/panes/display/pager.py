"""The program in a document's pane: `python -m ... FILE TITLE FORMAT`."""

import os
import re
import select
import sys
import termios
import tty
from pathlib import Path

from rich.cells import set_cell_size
from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

# Highlighting more than this would keep the person waiting.
_MAX_HIGHLIGHTED = 300_000
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_KEY = re.compile(r"\x1b[\[O][0-9;]*.|.", re.DOTALL)
_LINES = {"j": 1, "\r": 1, "\n": 1, "\x1b[B": 1, "\x1bOB": 1, "k": -1, "\x1b[A": -1, "\x1bOA": -1}
_PAGES = {" ": 1, "f": 1, "\x1b[6~": 1, "b": -1, "\x1b[5~": -1}
_PAGES |= dict.fromkeys(("G", "\x1b[F", "\x1bOF", "\x1b[4~"), sys.maxsize)
_PAGES |= dict.fromkeys(("g", "\x1b[H", "\x1bOH", "\x1b[1~"), -sys.maxsize)
_RESIZE_SECONDS = 0.25


def render(text: str, title: str, form: str, width: int) -> list[str]:
    """Lines whose only sequences are our own colours."""
    console = Console(width=width, force_terminal=True, color_system="256")
    lines = console.render_lines(_renderable(_escape_controls(text), title, form), pad=False)
    return ["".join(map(_painted, line)) for line in lines]


def _renderable(text: str, title: str, form: str) -> RenderableType:
    if form == "text" or len(text) > _MAX_HIGHLIGHTED:
        return Text(text)
    if form == "markdown":
        return Markdown(text, code_theme="ansi_dark", hyperlinks=False)
    lexer = "diff" if form == "diff" else Syntax.guess_lexer(title, text)
    code = text.removesuffix("\n")
    return Syntax(code, lexer, theme="ansi_dark", line_numbers=form == "code", word_wrap=True)


def _painted(segment: Segment) -> str:
    # Again, since Markdown can spell a control character as an entity.
    text = _escape_controls(segment.text)
    return segment.style.render(text, color_system=ColorSystem.EIGHT_BIT) if segment.style else text


def _escape_controls(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def _frame(lines: list[str], top: int, title: str, size: os.terminal_size) -> str:
    shown = lines[top : top + size.lines - 1]
    name = _escape_controls(" ".join(title.split()))
    status = f" {name}  {top + 1}-{top + len(shown)}/{len(lines)}  ↑↓ space b g G scroll, q quits"
    rows = [*shown, *[""] * (size.lines - 1 - len(shown))]
    body = "".join(f"\x1b[{number}H\x1b[2K{row}" for number, row in enumerate(rows, 1))
    return f"{body}\x1b[{size.lines}H\x1b[7m{set_cell_size(status, size.columns)}\x1b[0m"


def _page(text: str, title: str, form: str) -> None:
    top, width, drawn = 0, 0, ""
    lines: list[str] = []
    while True:
        size = os.get_terminal_size()
        if size.columns != width:
            width, lines = size.columns, render(text, title, form, size.columns)
        height = size.lines - 1
        last_top = max(len(lines) - height, 0)
        top = min(top, last_top)
        if (frame := _frame(lines, top, title, size)) != drawn:
            print(drawn := frame, end="", flush=True)
        if select.select([0], [], [], _RESIZE_SECONDS)[0]:
            for key in _KEY.findall(os.read(0, 1024).decode(errors="replace") or "q"):
                if key in ("q", "\x03"):
                    return
                top = max(min(top + _LINES.get(key, 0) + _PAGES.get(key, 0) * height, last_top), 0)


def main(path: str, title: str, form: str) -> None:
    text = Path(path).read_text(encoding="utf-8")
    before = termios.tcgetattr(0)
    tty.setraw(0)
    print("\x1b[?1049h\x1b[?25l\x1b[?7l", end="")
    _page(text, title, form)
    print("\x1b[?7h\x1b[?25h\x1b[?1049l", end="", flush=True)
    termios.tcsetattr(0, termios.TCSADRAIN, before)


if __name__ == "__main__":
    main(*sys.argv[1:])
