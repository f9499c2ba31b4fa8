"""How much Orchestra accepts, and the checks that refuse the rest before anything is stored."""

import re

from orchestra.errors import InvalidInput

PAYLOAD_BYTES = 1024 * 1024
RESULT_BYTES = 1024 * 1024
ERROR_CHARACTERS = 16_000
NAME_BYTES = 1000
TITLE_BYTES = 4000
PATH_BYTES = 4096
# A command is one argument of sh, and Linux takes 128 KiB for one.
COMMAND_BYTES = 128_000
# A pane's arguments and variables together. macOS takes no more for a whole process.
LAUNCH_BYTES = 1024 * 1024
PLAN_TASKS = 100_000
PLAN_BYTES = 128 * 1024 * 1024
# In one dotted key of TOML. The parser's memory grows with the square of this.
KEY_PARTS = 32
INTEGER = 2**31 - 1
# In one task's commit. GitHub warns of a file of this size, and refuses one of twice that.
COMMITTED_FILE_BYTES = 50 * 1024 * 1024
COMMITTED_NEW_FILES = 1000
# Open at once in one home. Each takes a pty and two of the host's descriptors.
PANES = 512
# Typed into a pane, and not yet read by its program.
UNREAD_INPUT_BYTES = 2 * 1024 * 1024
# To the server's socket, and calls under way on one of them.
CONNECTIONS = 512
CALLS_A_CONNECTION = 64
# From one sandboxed attempt, so that it cannot take all of the server's.
SANDBOX_CONNECTIONS = 64
# One line on the server's socket. A plan of the largest size must fit, as JSON.
FRAME_BYTES = 256 * 1024 * 1024
# The first line, which holds the caller's environment and comes before any token is checked.
GREETING_BYTES = 8 * 1024 * 1024
# A regular expression's parts, with counted repeats written out, as compiling it does.
REGEX_PARTS = 100_000
# With less than this on a disk, workers claim nothing, unless the settings say otherwise.
MIN_FREE_BYTES = 1024**3

_SIZE_UNITS = "KMGT"
_REGEX_PART = r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\(\?#[^)]*+\)|\{([0-9 ]++)(?:,[0-9 ]*+)?\}|\S"


def encode(name: str, text: str, limit: int) -> bytes:
    if not isinstance(text, str):
        raise InvalidInput(f"{name} must be text, not {type(text).__name__}. Encode it first, as JSON say.")
    try:
        data = text.encode()
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{name} is not valid Unicode at character {error.start}. Use UTF-8.") from None
    if len(data) > limit:
        size = f"{limit >> 20} MiB ({limit:,} bytes)" if limit >> 20 else f"{limit:,} bytes"
        raise InvalidInput(f"{name} is {len(data):,} bytes, over the limit of {size}. Shorten it.")
    return data


def check_text(name: str, text: str, limit: int = NAME_BYTES) -> str:
    if b"\0" in encode(name, text, limit):
        raise InvalidInput(f"{name} contains a NUL character. Remove it.")
    return text


def check_prose(name: str, text: str, limit: int) -> None:
    if not check_text(name, text, limit).strip():
        raise InvalidInput(f"{name} is empty. Put it in words.")


def check_name(name: str, text: str) -> str:
    """A queue, worker, goal or key: any printable text."""
    encode(name, text, NAME_BYTES)
    if not text.strip() or not (text.isprintable() or all(map(_is_printable, text))):
        raise InvalidInput(f"{name} must be printable text and not empty, not {text!r}.")
    return text


def check_integer(name: str, value: int, least: int = -INTEGER) -> int:
    if not isinstance(value, int) or not least <= value <= INTEGER:
        raise InvalidInput(f"{name} must be a whole number from {least} to {INTEGER}, not {value!r}.")
    return value


def check_regex(pattern: str) -> str:
    """Compiling has no timeout, and `((a{1000}){1000}){1000}` would take all the memory."""
    groups, last = [0], 0
    for part in re.finditer(_REGEX_PART, pattern):
        if part[0] == "(":
            groups.append(last := 0)
        elif part[0] == ")" and groups[1:]:
            last = groups.pop()
            groups[-1] += last
        elif part[0] == "+" or part[1]:
            copies = last * int((part[1] or "1").replace(" ", "")[:18] or 0)
            groups[-1] += copies
            last += copies
        elif not part[0].startswith("(?#"):
            groups[-1] += (last := 1)
        if groups[-1] > REGEX_PARTS:
            raise InvalidInput(
                f"With its repeats written out, the regular expression is over the limit of {REGEX_PARTS:,} "
                "parts. Use smaller counts, or `*`."
            )
    return pattern


def frame_too_long(limit: int) -> InvalidInput:
    return InvalidInput(f"The message is over the limit of {format_size(limit)}. Send less at once.")


def parse_size(value: str | int) -> int:
    """Bytes, from text such as `500M` or `10GiB`. Units are powers of 1024, and only 0 needs none."""
    text = str(value).strip().upper()
    if found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) ?(?:([KMGT])(?:I?B)?|B)", text):
        return int(float(found[1]) * 1024 ** (_SIZE_UNITS.index(found[2]) + 1 if found[2] else 0))
    if text == "0":
        return 0
    raise InvalidInput(f"{value!r} is not a size. Write a form like 500M or 10G, or 0.")


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_UNITS))
    figure = f"{size / 1024**power:.1f}".removesuffix(".0")
    return f"{figure} {_SIZE_UNITS[power - 1]}iB" if power else f"{size} B"


def storable(text: str) -> str:
    """A program's output as every database can hold it. Refusing it would lose the work that it reports."""
    return text.encode(errors="replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")


def _is_printable(character: str) -> bool:
    # str.isprintable also rejects joiners, wide spaces, and emoji newer than this Python.
    from unicodedata import category

    return category(character) not in ("Cc", "Zl", "Zp")
