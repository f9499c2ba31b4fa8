"""Reading JSON that another program wrote, whose shape may change with any release."""

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path

LONGEST_EVENT = 8 << 20
_LARGEST = 1e15


class Fields:
    """A JSON value. Whatever is absent, or of another type than is asked for, reads as empty."""

    def __init__(self, value: object = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, text: str | bytes) -> "Fields":
        try:
            return cls(json.loads(text))
        except (ValueError, RecursionError):
            return cls()

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def text(self) -> str:
        if not isinstance(self.value, str):
            return ""
        # JSON can hold a NUL or half a surrogate pair, which no database or terminal takes.
        return self.value.replace("\0", "").encode(errors="replace").decode()

    @property
    def number(self) -> float | None:
        """A sum, a count or a time: never negative, and never too large to store."""
        if isinstance(self.value, int | float) and not isinstance(self.value, bool):
            return self.value if 0 <= self.value < _LARGEST else None
        return None

    @property
    def count(self) -> int:
        return int(self.number or 0)

    @property
    def items(self) -> list["Fields"]:
        return [Fields(item) for item in self.value] if isinstance(self.value, list) else []

    @property
    def members(self) -> list["Fields"]:
        return [Fields(item) for item in self.value.values()] if isinstance(self.value, dict) else []

    @property
    def prose(self) -> str:
        """A message's content, which is either a string or a list of parts."""
        return self.text or "\n".join(text for part in self.items if (text := part["text"].text))

    @property
    def gist(self) -> str:
        """The argument that tells most about a tool call."""
        names = ("command", "cmd", "file_path", "filePath", "path", "pattern", "query", "url", "description")
        return self.text or next((text for name in names if (text := self[name].text)), "")


class Tail:
    """Reads the JSON lines that an agent adds to a file while it runs."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def records(self) -> Iterator[Fields]:
        """Those since the last call. A line that is still being written is left for the next."""
        try:
            # A sandboxed agent could leave a pipe or a link here.
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError:
            return
        try:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode):
                return
            with open(descriptor, "rb", closefd=False) as file:
                # A file that has shrunk was written anew.
                self._offset = file.seek(self._offset if self._offset <= found.st_size else 0)
                while self._offset < found.st_size:
                    line = file.readline(LONGEST_EVENT)
                    if not line.endswith(b"\n") and len(line) < LONGEST_EVENT:
                        return
                    self._offset += len(line)
                    yield Fields.parse(line)
        finally:
            os.close(descriptor)
