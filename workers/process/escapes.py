"""The grammar of terminal output: where its sequences start and end."""

import re

# As in DEC's parser, any ESC ends a string, so the `ESC \` that should do so is a sequence of its own.
_STRING = r"[^\x07\x18\x1a\x1b]*+"
AFTER_ESCAPE = (
    r"(?:\[(?P<parameters>[ -?]*+)(?P<command>[@-~])?"
    rf"|\](?P<osc>{_STRING})\x07?"
    rf"|[PX^_k]{_STRING}\x07?"
    r"|(?P<escape>[ -/]*+[0-~]?))"
)
_SEQUENCE = rf"\x1b{AFTER_ESCAPE}"
_CONTROLS = r"\x00-\x1f\x7f-\x9f"

# Matches at every position. `lastgroup` says what it found, and is None for a string that means nothing.
TOKEN = re.compile(rf"(?P<text>[^{_CONTROLS}]+)|{_SEQUENCE}|(?P<control>[{_CONTROLS}])")

_OPEN_SEQUENCE = re.compile(rf"\x1b(?:\[[ -?]*+|[]PX^_k]{_STRING}|[ -/]*+)".encode())
_OPEN_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
MAX_SEQUENCE = 16 * 1024

_SIDEWAYS = re.compile(r"\x1b(?<=[^\r\n]\x1b)\[(?:[0-9]*C|(?:[2-9]|[0-9]{2,})G)")
_ELSEWHERE = re.compile(r"\x1b\[[0-9;]*[ABEFGHdf]")
_ANY_SEQUENCE = re.compile(_SEQUENCE)
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_RETURNS = re.compile(r"\r+\n?\r*|\n\r+")


def whole_characters(data: bytes) -> int:
    """The length of `data` without a UTF-8 character that has only begun."""
    found = _OPEN_CHARACTER.search(data, max(0, len(data) - 3))
    return found.start() if found else len(data)


def whole_sequences(data: bytes) -> int:
    """The length of `data` without a sequence or a character that has only begun."""
    start = data.rfind(b"\x1b")
    if start >= 0 and _OPEN_SEQUENCE.fullmatch(data, start):
        return start
    return whole_characters(data)


class Joiner:
    """Turns output that is cut anywhere into pieces that are cut between sequences and characters."""

    def __init__(self) -> None:
        self._begun = b""

    def take(self, data: bytes) -> bytes:
        data = self._begun + data
        end = whole_sequences(data)
        self._begun = data[end:]
        if len(self._begun) > MAX_SEQUENCE:
            # An image, say. What is still to come of it becomes a sequence that means nothing.
            is_string = self._begun[1:2] in b"]PX^_k"
            self._begun = b"\x1bX" if is_string else b"\x1b[<<"
        return data[:end]


def strip_escapes(text: str) -> str:
    """Output as plain lines. Full-screen programs move between words, so a move parts them too."""
    if "\x1b" in text:
        text = _ANY_SEQUENCE.sub("", _ELSEWHERE.sub("\r", _SIDEWAYS.sub(" ", text)))
    text = _INVISIBLE.sub("", text).replace("\r\n", "\n").strip("\r")
    return _RETURNS.sub("\n", text) if "\r" in text else text
