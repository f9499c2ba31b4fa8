"""How much Orchestra accepts, and the checks that refuse the rest before anything is stored."""

from orchestra.errors import InvalidInput

PAYLOAD_BYTES = 1024 * 1024
RESULT_BYTES = 1024 * 1024
ERROR_CHARACTERS = 16_000
NAME_BYTES = 1000
TITLE_BYTES = 4000
# A command is one argument of sh, and Linux takes 128 KiB for one.
COMMAND_BYTES = 128_000
PLAN_TASKS = 100_000
PLAN_BYTES = 128 * 1024 * 1024
INTEGER = 2**31 - 1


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


def storable(text: str) -> str:
    """A program's output as every database can hold it. Refusing it would lose the work that it reports."""
    return text.encode(errors="replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")


def _is_printable(character: str) -> bool:
    # str.isprintable also rejects joiners, wide spaces, and emoji newer than this Python.
    from unicodedata import category

    return category(character) not in ("Cc", "Zl", "Zp")
