"""The SDK's transport to an agent's process. It ends at garbage or a long silence, where the SDK's goes on.

Updates and answers are passed on unvalidated: agents are ahead of the schema or behind it, and their tokens
are often in fields that it does not have.
"""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from orchestra.workers.agents.fields import Fields

LONGEST_LINE = 64 << 20
_POLL_SECONDS = 0.2


class Wire:
    def __init__(
        self, process: asyncio.subprocess.Process, idle_seconds: float, on_update: Callable[[Fields], None]
    ) -> None:
        self._process, self._on_update = process, on_update
        self.idle_seconds = idle_seconds
        self.has_open_calls = False
        # The processes that it had before its turn, such as its MCP servers.
        self._resident: set[psutil.Process] = set()
        self.heard_at = time.monotonic()
        self.last_answer = Fields()
        # Why the connection ended, as the end of a sentence about the agent.
        self.fault = "closed its output"
        self._has_spoken = False

    async def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        # Not drained: if the agent has stopped reading, the silence must still be noticed.
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        while line := await self._line():
            message = Fields.parse(line)
            if not isinstance(message.value, dict) or not {"id", "method"} & message.value.keys():
                if line.strip() and self._has_spoken:
                    text = line[:200].decode(errors="replace").strip()
                    self.fault = f"sent something that is no ACP message: {text!r}"
                    return None
                sys.stderr.buffer.write(line)  # A banner, or a hint on how to start it.
                sys.stderr.flush()
                continue
            self._has_spoken, self.heard_at = True, time.monotonic()
            if "id" in message.value:
                if "method" not in message.value:
                    self.last_answer = message
                return dict(message.value)
            if message["method"].text == "session/update":
                self._on_update(message["params"])
        return None

    async def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def begin_turn(self) -> None:
        self._resident = self._descendants()

    def _descendants(self) -> set[psutil.Process]:
        try:
            return set(psutil.Process(self._process.pid).children(recursive=True))
        except psutil.Error:
            return set()

    def _has_hung(self) -> bool:
        """While a command of its own runs, an agent has nothing to say."""
        now = time.monotonic()
        if now < self.heard_at + self.idle_seconds:
            return False
        self.heard_at = now
        return not (self.has_open_calls and self._descendants() - self._resident)

    async def _line(self) -> bytes:
        assert self._process.stdout
        while not self._has_hung():
            has_exited = self._process.returncode is not None
            try:
                return await asyncio.wait_for(self._process.stdout.readline(), _POLL_SECONDS)
            except ValueError:
                self.fault = f"sent a line of over {LONGEST_LINE >> 20} MiB"
                return b""
            except TimeoutError:
                if has_exited:  # A child of it still holds the pipe.
                    return b""
        self.fault = f"hung: it said nothing for {self.idle_seconds:g} s"
        return b""
