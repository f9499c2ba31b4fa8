"""Reading the TOML and JSON that people write, however their editor saved it."""

import codecs
import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from orchestra import limits
from orchestra.errors import InvalidInput

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

_MANY_DOTS = re.compile(rf"^(?:[^.\n]*+\.){{{limits.KEY_PARTS}}}", re.MULTILINE)
# No string needs its closing quote, so that an unclosed one is read only once.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]++|\\.)*+"?+|'[^'\n]*+'?+)"""
_TOML_TOKEN = re.compile(
    r'"""(?:[^"\\]++|\\[\s\S]|""?+(?=[^"]))*+"{0,5}'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)|#.*"
    rf"|(?P<long_key>{_KEY_PART}(?:[ \t]*+\.[ \t]*+{_KEY_PART}){{{limits.KEY_PARTS}}})|{_KEY_PART}"
)


def read_text(path: Path, keep_line_ends: bool = False, limit: int = limits.PLAN_BYTES) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    text = _within(limit, data, str(path))
    return text if keep_line_ends else re.sub("\r\n?", "\n", text)


def read_input(limit: int) -> str:
    """Standard input, which may never end."""
    if sys.stdin is None:
        raise InvalidInput("Standard input is closed. Give the text as an argument.")
    return _within(limit, sys.stdin.buffer.read(limit + 1), "standard input")


def _within(limit: int, data: bytes, source: str) -> str:
    if len(data) > limit:
        raise InvalidInput(f"{source} is over the limit of {limits.format_size(limit)}. Split it.")
    return decode(data, source)


def decode(data: bytes, source: str) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{source}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def encode_like(original: bytes, text: str) -> bytes:
    """The reverse of `decode`, with the original's byte order mark."""
    mark = next((mark for mark in _MARKS if original.startswith(mark)), b"")
    return mark + text.encode(
        {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(mark, "utf-8")
    )


def parse(text: str, source: str) -> dict[str, Any]:
    """A table from TOML, or from JSON if the text opens with a brace or the file is named so."""
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    is_json = text.lstrip().startswith("{") or source.lower().endswith(".json")
    if not is_json:
        _refuse_long_keys(text, source)
    try:
        table = json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
    except json.JSONDecodeError as error:
        raise _syntax_error(text, source, f"JSON: {error.msg}", error.lineno, error.colno) from error
    except tomllib.TOMLDecodeError as error:
        if place := re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error)):
            raise _syntax_error(text, source, f"TOML: {place[1]}", int(place[2]), int(place[3])) from error
        raise InvalidInput(f"{source}: invalid TOML: {error}.") from error
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{source}: {error}.") from error
    if not isinstance(table, dict):
        raise InvalidInput(f"{source}: the top level must be an object, in braces.")
    return table


def _refuse_long_keys(text: str, source: str) -> None:
    for token in _TOML_TOKEN.finditer(text) if _MANY_DOTS.search(text) else ():
        if token["long_key"]:
            line = text.count("\n", 0, token.start()) + 1
            raise InvalidInput(
                f"{source}:{line}: a dotted key is over the limit of {limits.KEY_PARTS} parts. "
                "If it is meant as text, put it in quotes."
            )


def _syntax_error(text: str, source: str, problem: str, line: int, column: int) -> InvalidInput:
    """It quotes what stands there, since the cause may be invisible: a no-break space, say."""
    found = text.split("\n")[line - 1][column - 1 :][:20]
    return InvalidInput(
        f"{source}:{line}: invalid {problem}, at {repr(found) if found else 'the end of the line'}."
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice in one object. Remove one")
        table[key] = value
    return table
