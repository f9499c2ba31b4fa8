"""A pane's output on disk: a few files, each named for the cursor of its first byte.

Files are only appended to and deleted, so readers need neither a lock nor the host.
"""

import contextlib
import os
from pathlib import Path

FILE_BYTES = 2 * 1024 * 1024
FILES_KEPT = 4
_PREFIX = "output."


class Output:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def end(self) -> int:
        while starts := self.starts():
            with contextlib.suppress(FileNotFoundError):  # Heavy output has rotated it away.
                return starts[-1] + self.file(starts[-1]).stat().st_size
        return 0

    def read(self, start: int, end: int) -> tuple[int, bytes]:
        """What is still kept between two cursors, and the cursor at which that begins."""
        pieces: list[bytes] = []
        for first in reversed(self.starts()):
            if first >= end or start >= end:
                continue
            begin = max(start, first)
            try:
                with open(self.file(first), "rb") as file:
                    file.seek(begin - first)
                    pieces.append(file.read(end - begin))
            except FileNotFoundError:
                break
            end = begin
        return end, b"".join(reversed(pieces))

    def starts(self) -> list[int]:
        try:
            names = os.listdir(self._folder)
        except FileNotFoundError:
            return []
        return sorted(int(name.removeprefix(_PREFIX)) for name in names if name.startswith(_PREFIX))

    def file(self, start: int) -> Path:
        return self._folder / f"{_PREFIX}{start}"


class OutputWriter:
    """Goes on where the pane's last program stopped."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.cursor = output.end()
        self._open(max(output.starts(), default=0))

    def append(self, data: bytes) -> None:
        if self.cursor - self._first >= FILE_BYTES:
            self._begin_file()
        while data:
            written = os.write(self._descriptor, data)
            self.cursor += written
            data = data[written:]

    def close(self) -> None:
        os.close(self._descriptor)

    def _begin_file(self) -> None:
        full = self._descriptor
        self._open(self.cursor)
        os.close(full)
        for start in self._output.starts()[:-FILES_KEPT]:
            self._output.file(start).unlink()

    def _open(self, first: int) -> None:
        self._descriptor = os.open(self._output.file(first), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._first = first
