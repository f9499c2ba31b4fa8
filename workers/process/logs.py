"""An attempt's output on disk: bounded, and readable while it is written.

Up to its limit a log is one plain file. Past that, the file keeps the beginning, and `NAME.tail` beside it
the newest output, under a line that says where in the whole stream it starts. A full tail is replaced by its
newer half in one rename, so a reader or a crash never meets a log without its beginning and its end.
"""

import codecs
import contextlib
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestra.errors import InvalidInput, NotFound

DEFAULT_LIMIT = 10 * 1024 * 1024
SMALLEST_LIMIT = 64
_LONGEST_CHARACTER = 4


@dataclass(frozen=True)
class LogChunk:
    """Positions count the bytes of the whole stream, dropped ones too."""

    text: str
    cursor: int
    """Where to go on reading. It stays before a character that is not yet whole."""
    size: int
    skipped: int
    """How many bytes were jumped, just before `text`, because the log had dropped output."""


class AttemptLog:
    """The writer. A failing disk never raises: that output is lost, and `error` has the first failure."""

    def __init__(self, path: Path, limit: int = DEFAULT_LIMIT) -> None:
        if limit < SMALLEST_LIMIT:
            raise InvalidInput(f"A log's limit must be at least {SMALLEST_LIMIT} bytes, not {limit}.")
        self.path = path
        self.error: str | None = None
        self._limit = limit
        self._size = 0
        self._room = limit
        self._has_tail = False
        self._file: io.FileIO | None = None
        try:
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            _tail_path(path).unlink(missing_ok=True)
            self._file = io.FileIO(path, "w+")
        except OSError as error:
            self._note(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest and self._file:
                if not self._room:
                    self._make_room(self._file)
                written = self._file.write(rest[: self._room])
                self._size += written
                self._room -= written
                rest = rest[written:]
        except OSError as error:
            self._note(error)

    def tail(self, n_bytes: int) -> str:
        """The newest output, also after `close`."""
        return read_log(self.path, None, n_bytes).text if self._size else ""

    def close(self) -> None:
        try:
            if self._file:
                self._file.close()
        except OSError as error:
            self._note(error)

    def _make_room(self, full: io.FileIO) -> None:
        """Start a new tail with the newest quarter of the limit. The beginning keeps another quarter."""
        quarter = self._limit // 4
        start = _character_start(full, full.tell() - quarter)
        newest = os.pread(full.fileno(), full.tell() - start, start)
        draft = _draft_path(self.path)
        try:
            draft.write_bytes(b"%d\n" % (self._size - len(newest)) + newest)
            tail = io.FileIO(draft.replace(_tail_path(self.path)), "a+")
        finally:
            draft.unlink(missing_ok=True)
        self._file, self._room = tail, quarter
        with full:
            if not self._has_tail:
                self._has_tail = True
                full.truncate(_character_start(full, quarter))

    def _note(self, error: OSError) -> None:
        self.error = self.error or f"Output is missing from the log {self.path}: {error.strerror}."


def read_log(path: Path, since: int | None, limit: int) -> LogChunk:
    """Up to `limit` bytes from the cursor `since`, or without one the newest.

    A chunk never spans dropped output: it ends before it, and the next one starts after it. It holds
    whole characters, and exceeds a `limit` that is smaller than its first one.
    """
    if limit < 0 or (since or 0) < 0:
        raise InvalidInput("A log's cursor and limit count bytes, and cannot be negative.")
    with contextlib.ExitStack() as files:
        try:
            head = _Part(files.enter_context(io.FileIO(path)), start=0)
        except FileNotFoundError:
            raise NotFound(f"There is no log at {path}.") from None
        try:
            file = files.enter_context(io.FileIO(_tail_path(path)))
            last = _Part(file, start=int(file.readline()))
        except FileNotFoundError:
            last = head
        wanted = max(last.end - limit, 0) if since is None else min(since, last.end)
        part = head if since is not None and wanted < min(head.end, last.start) else last
        start = max(wanted, part.start)
        text, cursor = part.read(start, limit, may_grow=part is last)
        if part is head and os.fstat(head.file.fileno()).st_size < head.end:
            return read_log(path, since, limit)  # The writer has just cut it, which happens once.
        return LogChunk(text, cursor, last.end, skipped=start - wanted)


def remove_log(path: Path) -> None:
    """Delete whichever of a log's files exist."""
    for file in (_draft_path(path), _tail_path(path), path):
        file.unlink(missing_ok=True)


class _Part:
    """A stretch of the stream: the rest of a file, from its present position."""

    def __init__(self, file: io.FileIO, start: int) -> None:
        self.file = file
        self.start = start
        self._shift = file.tell() - start
        self.end = os.fstat(file.fileno()).st_size - self._shift

    def read(self, start: int, limit: int, may_grow: bool) -> tuple[str, int]:
        """The text, and the cursor after it."""
        offset = start + self._shift
        data = os.pread(self.file.fileno(), min(limit + _LONGEST_CHARACTER, self.end - start), offset)
        first = 0
        while first < len(data) and _character_start(self.file, offset + first) < offset:
            first += 1
        for end in range(limit, limit + _LONGEST_CHARACTER):
            is_final = not may_grow and start + end >= self.end
            text, used = codecs.utf_8_decode(data[first:end], "replace", is_final)
            if used or first or not limit:
                break
        return text, start + first + used


def _character_start(file: io.FileIO, offset: int) -> int:
    """Where the UTF-8 character begins that the byte at `offset` belongs to."""
    reach = min(offset, _LONGEST_CHARACTER - 1)
    around = os.pread(file.fileno(), reach + 1, offset - reach)
    if len(around) <= reach or around[-1] & 0xC0 != 0x80:
        return offset
    return offset - reach + codecs.utf_8_decode(around[:-1], "replace", False)[1]


def _tail_path(path: Path) -> Path:
    return Path(f"{path}.tail")


def _draft_path(path: Path) -> Path:
    return Path(f"{path}.draft")
