"""Reading a pane's output as text, by cursor and within a limit."""

from bisect import bisect_right

from orchestra.workers.panes.output import Output
from orchestra.workers.panes.records import RawRead
from orchestra.workers.process.escapes import MAX_SEQUENCE, strip_escapes, whole_characters, whole_sequences

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_SPARE = 256


def read_onward(output: Output, since: int, strip: bool, limit: int) -> RawRead:
    """The oldest `limit` characters after a cursor."""
    end = output.end()
    wanted = max(since, min(output.starts(), default=0))
    for size in _sizes_to_try(limit):
        stop = min(end, wanted + size)
        start, data = _read(output, wanted, stop)
        text, length = _decode(data, strip)
        if (clipped := len(text) > limit) or stop == end:
            break
    if clipped:
        fits = bisect_right(range(len(data)), limit, key=lambda size: len(_decode(data[:size], strip)[0]))
        # One byte can both end a broken character and be one. Under a limit of 1 that must not stop a reader.
        text, length = _decode(data[: fits - 1], strip)
        text, length = (text, length) if length else ("\ufffd", fits - 1)
    lost = wanted > since or start > wanted + 3
    return RawRead(text, start + length, truncated=lost, more=clipped or stop < end)


def read_newest(output: Output, since: int, tail: int | None, strip: bool, limit: int) -> RawRead:
    """The newest `limit` characters after a cursor, of its last `tail` lines."""
    end = output.end()
    for size in _sizes_to_try(limit):
        start, data = _read(output, max(since, end - size), end)
        text, length = _decode(data, strip)
        # With some to spare, since the read may have begun inside a sequence.
        if len(text) > limit + _SPARE or end - size <= since:
            break
    lost = start > since + 3
    if tail is not None:
        # A final line break ends the last line, and does not begin another.
        earlier, *lines = text.removesuffix("\n").rsplit("\n", tail)
        if len(lines) == tail:
            text, lost = text[len(earlier) + 1 :], False
    return RawRead(text[-limit:], start + length, truncated=lost or len(text) > limit, more=False)


def _sizes_to_try(characters: int) -> list[int]:
    """How many bytes hold that many characters: in most output, and in output that is mostly sequences."""
    return [2 * (characters + _SPARE), 4 * characters + 16 * MAX_SEQUENCE]


def _read(output: Output, start: int, end: int) -> tuple[int, bytes]:
    """Like `Output.read`, but from the next character if `start` is inside one."""
    start, data = output.read(start, end)
    inside = len(data[:3]) - len(data[:3].lstrip(_CONTINUATION_BYTES)) if start else 0
    return start + inside, data[inside:]


def _decode(data: bytes, strip: bool) -> tuple[str, int]:
    """The text and the bytes that it took. What has only begun is left for the next read."""
    length = whole_characters(data)
    if strip and (whole := whole_sequences(data)) > length - MAX_SEQUENCE:
        length = whole
    text = data[:length].decode(errors="replace")
    return strip_escapes(text) if strip else text, length
