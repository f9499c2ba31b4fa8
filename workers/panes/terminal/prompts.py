"""Guessing whether a program is busy or waits for input. These are hints, never evidence that work is done.

`find_prompt` reads the screen. `activity` goes by the program's own markers, or else by its silence.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestra.workers.panes.terminal.rendering import plain
from orchestra.workers.panes.terminal.screen import Row
from orchestra.workers.panes.terminal.style import FAINT, REVERSE, Colour, Style

Activity = Literal["busy", "idle", "awaiting-input", "done", "error", "exited"]

IDLE_SECONDS = 10
_MARKERS: dict[str, Activity] = {
    "133;A": "idle",
    "133;B": "idle",
    "133;C": "busy",
    "133;D": "idle",
    "9;hp;state=busy": "busy",
    "9;hp;state=awaiting-input": "awaiting-input",
    "9;hp;state=done": "done",
    "9;hp;state=error": "error",
}
_RULE = re.compile(r" *[─▄▀]{8,}")
_INPUT_MARK = re.compile(r" ?[❯›>](?:\s|$)")
_BORDERS = " \xa0│┃╭╮╰╯─"
_CHOSEN = re.compile(r"[❯›>●] +\d+[.)] ")
_OPTION = re.compile(r"(?:[❯›>●] +)?\d+[.)] ")
_CONFIRMATION = re.compile(
    r"[(\[]y(?:es)?/no?\b[^)\]]*[)\]]\W*$|\benter (?:to )?(?:confirm|continue|submit|select)\b", re.IGNORECASE
)
_PASSWORD = re.compile(r"\b(?:password|passphrase|passcode|pin)\b[^:]*:$", re.IGNORECASE)
_QUESTION = re.compile(r"press (?:enter|return|any key)|do you (?:want|wish|trust)|❯|\?$", re.IGNORECASE)
_BUSY = re.compile(r"esc to interrupt|\(esc to cancel, \d", re.IGNORECASE)
# How many lines an agent's footer may take, under a menu or around its input box.
_FOOTER_LINES = 10


@dataclass(frozen=True)
class InputLine:
    """What is in an agent's input box. A suggestion is ghost text that nobody typed."""

    text: str
    kind: Literal["empty", "suggestion", "typed"]


@dataclass(frozen=True)
class Prompt:
    awaiting_input: bool
    dialog: bool
    password: bool
    input_line: InputLine | None


def find_prompt(rows: Sequence[Row]) -> Prompt:
    lines = [plain(row) for row in rows]
    filled = [text for line in lines if (text := line.strip(_BORDERS))][-_FOOTER_LINES:]
    last = filled[-1] if filled else ""
    box = _input_box(lines)
    # With an input box at the bottom, a list above it is only part of the conversation.
    below_box = [line.strip(_BORDERS) for line in lines[box.stop :]] if box else filled
    dialog = _has_menu(below_box) or bool(_CONFIRMATION.search(last))
    password = bool(_PASSWORD.search(last))
    input_line = _read_box(rows[box.start : box.stop]) if box and not dialog else None
    # Agents leave their box on the screen while they work.
    asks = not any(map(_BUSY.search, filled)) if input_line else bool(_QUESTION.search(last))
    return Prompt(dialog or password or asks, dialog, password, input_line)


def _has_menu(lines: Sequence[str]) -> bool:
    return any(map(_CHOSEN.match, lines)) and sum(1 for line in lines if _OPTION.match(line)) >= 2


def _input_box(lines: Sequence[str]) -> range | None:
    """The rows from a prompt mark directly under a rule to the next rule, if only a footer follows."""
    rules = [index for index, line in enumerate(lines) if _RULE.match(line)]
    if len(rules) < 2:
        return None
    box = range(rules[-2] + 1, rules[-1])
    footer = sum(1 for line in lines[box.stop + 1 :] if line)
    return box if box and _INPUT_MARK.match(lines[box.start]) and footer < _FOOTER_LINES else None


def _read_box(rows: Sequence[Row]) -> InputLine:
    mark = next(index for index, cell in enumerate(rows[0]) if cell.text.strip())
    rows = [rows[0][mark + 1 :], *rows[1:]]
    text = "\n".join(plain(row).strip() for row in rows).strip()
    if not text:
        return InputLine("", "empty")
    styles = [cell.style for row in rows for cell in row if cell.text.strip()]
    # A program that draws its own caret shows the first character of a suggestion reversed.
    if len(styles) > 1 and REVERSE in styles[0].attributes:
        del styles[0]
    return InputLine(text, "suggestion" if all(map(_is_dim, styles)) else "typed")


def _is_dim(style: Style) -> bool:
    return FAINT in style.attributes or _is_grey(style.foreground)


def _is_grey(colour: Colour) -> bool:
    if isinstance(colour, tuple):
        return max(colour) - min(colour) <= 8 and 96 <= colour[0] <= 184
    return colour is not None and (colour in (8, 102, 145) or 241 <= colour <= 249)


def marked_activity(osc: str) -> Activity | None:
    """What an OSC string says of its program, if it is a marker."""
    fields = osc.split(";", 3)
    return _MARKERS.get(";".join(fields[:2])) or _MARKERS.get(";".join(fields[:3]))


def activity(marked: Activity | None, silent_seconds: float) -> Activity:
    return marked or ("idle" if silent_seconds >= IDLE_SECONDS else "busy")
