"""Where an attempt's output goes: its bounded log, and the worker's own terminal."""

import logging
import threading
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

from orchestra.home import Home
from orchestra.queue.task import Task
from orchestra.workers.process.logs import AttemptLog
from orchestra.workers.worker.options import CommandOptions

if TYPE_CHECKING:
    from orchestra.workers.agents.stream import StreamReader

log = logging.getLogger("orchestra.worker")

_LONGEST_LINE = 64 * 1024
_one_writer = threading.Lock()


def log_path(home: Home, task: Task) -> Path:
    return home.path / "logs" / f"{task.id8}-{task.claims}.log"


class Output:
    def __init__(self, home: Home, task: Task, worker: str, options: CommandOptions) -> None:
        self._log = AttemptLog(log_path(home, task))
        self._echo = options.echo
        self._prefix = f"[{worker}/{task.name}] ".encode() if options.prefix_lines else None
        self._partial = b""
        self._copy: BinaryIO | None = None
        self._reader: StreamReader | None = None
        if options.stream:
            from orchestra.workers.agents.registry import any_reader

            self._reader = any_reader()
        if options.log_dir:
            options.log_dir.mkdir(parents=True, exist_ok=True)
            self._copy = (options.log_dir / f"{quote(task.queue, safe='')[:200]}-{task.id8}.log").open(
                "ab", 0
            )

    def write(self, data: bytes) -> None:
        self._keep(data)
        if self._echo:
            self._show(data)

    def write_command(self, data: bytes) -> None:
        """With `stream`, an agent's events are shown as progress. The log keeps what was written."""
        self._keep(data)
        if self._echo:
            self._show(_as_bytes(self._reader.feed(data)) if self._reader else data)

    def say(self, text: str) -> None:
        """A line of our own among the command's."""
        self.write(f"[orchestra] {text}\n".encode(errors="replace"))

    def close(self) -> None:
        if self._echo and self._reader:
            self._show(_as_bytes(self._reader.flush()))
        if self._echo and self._partial:
            self._show(b"\n")
        self._log.close()
        if self._copy:
            self._copy.close()
        if self._log.error:
            log.warning("%s", self._log.error)

    def _keep(self, data: bytes) -> None:
        self._log.write(data)
        if self._copy and not _try_write(self._copy, data):
            self._copy.close()
            self._copy = None

    def _show(self, data: bytes) -> None:
        if self._prefix:
            *lines, self._partial = (self._partial + data).split(b"\n")
            if len(self._partial) > _LONGEST_LINE:
                lines, self._partial = [*lines, self._partial], b""
            data = b"".join(self._prefix + line + b"\n" for line in lines)
        with _one_writer:
            if self._echo and not _try_write(self._echo, data):
                self._echo = None


def _as_bytes(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def _try_write(file: BinaryIO, data: bytes) -> bool:
    """A closed terminal or a full copy must not fail the task. The attempt's own log has it all."""
    try:
        file.write(data)
        file.flush()
    except (OSError, ValueError) as error:
        log.warning("Output no longer goes to %s: %s", getattr(file, "name", "the echo"), error)
        return False
    return True
