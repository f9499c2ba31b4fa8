"""Text for the terminal. Control characters in what tasks and users wrote are escaped."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from orchestra.clock import format_duration

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_COLOUR = r"\x1b\[[0-9;:]*m"
_STATE_COLOURS = {"claimed": "cyan", "done": "green", "failed": "red", "dead": "red", "cancelled": "yellow"}


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def plain_lines(text: str) -> str:
    return re.sub(_CONTROL, _escaped, text.replace("\r\n", "\n"))


def plain(text: object, longest: int | None = None) -> str:
    """On one line, and cut to fit."""
    line = " ".join(plain_lines(str(text)).split())
    return line if longest is None or len(line) <= longest else line[: longest - 1] + "…"


def program_output(text: str) -> str:
    """Colours and carriage returns stay. Whatever else could steer a terminal is shown as text."""
    return re.sub(f"({_COLOUR}|\r)|{_CONTROL}", lambda found: found[1] or _escaped(found), text)


def dim(text: str) -> str:
    return click.style(text, dim=True)


def heading(text: str) -> str:
    return click.style(text, bold=True)


def state(name: str) -> str:
    return click.style(name, fg=_STATE_COLOURS.get(name))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def counts(counted: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {state(name)}" for name, number in counted.items() if number) or "empty"


def ago(now_ms: float, then_ms: float) -> str:
    return format_duration((now_ms - then_ms) / 1000)


def task_name(task: Mapping[str, Any]) -> str:
    return plain(task.get("key") or (task.get("id") or task["taskId"])[:8], 40)


def worker_panes(reply: Mapping[str, Any]) -> str:
    return f" Its goal has {count(len(reply['paneIds']), 'worker')}." if reply.get("paneIds") else ""


def diffstat(stat: Mapping[str, Any]) -> str:
    added, removed = (
        click.style(f"+{stat['insertions']}", fg="green"),
        click.style(f"-{stat['deletions']}", fg="red"),
    )
    return f"{count(stat['files'], 'file')} {added} {removed}"


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = (), indent: str = "") -> str:
    lines = [[dim(title) for title in header]] if header else []
    lines += [list(row) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    padded = (
        (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        for line in lines
    )
    return "\n".join((indent + "  ".join(cells)).rstrip() for cells in padded)


def _width(cell: str) -> int:
    text = click.unstyle(cell)
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def next_command(command: str, hint: str = "") -> str:
    return "\n".join([*([dim(plain(hint))] if hint else []), f"{heading('Next:')} {plain(command)}"])


def stage(task: Mapping[str, Any]) -> str:
    """The stage of a running task."""
    return click.style(task.get("stage", "working"), fg="cyan")
