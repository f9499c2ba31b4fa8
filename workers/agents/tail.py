"""Reading the lines that an agent adds to a file while it runs."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from orchestra.workers.agents.fields import Fields

LONGEST_EVENT = 8 << 20


class Tail:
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
