"""The program that speaks, and the queue of texts that wait for it."""

import logging
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Sequence

log = logging.getLogger("orchestra.server")

# Each reads its text from stdin, and returns once it has spoken.
_BACKENDS = (("spd-say", "--wait", "--pipe-mode"), ("espeak-ng", "--stdin"), ("say",))
_MOST_WAITING = 64
_LONGEST_SECONDS = 300


def find_command(template: Sequence[str]) -> Sequence[str] | None:
    return next((argv for argv in ([template] if template else _BACKENDS) if shutil.which(argv[0])), None)


class Voice:
    """When more texts wait than anyone would sit through, the oldest are dropped."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Sequence[str], str]] = deque(maxlen=_MOST_WAITING)
        self._lock = threading.Lock()
        self._is_busy = False
        self._speaking: subprocess.Popen[bytes] | None = None

    def say(self, command: Sequence[str], text: str) -> None:
        with self._lock:
            self._waiting.append((command, text))
            if not self._is_busy:
                self._is_busy = True
                threading.Thread(target=self._speak_all, daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._waiting.clear()
            if self._speaking:
                self._speaking.terminate()

    def _speak_all(self) -> None:
        while True:
            try:
                with self._lock:
                    if not self._waiting:
                        self._is_busy = False
                        return
                    command, text = self._waiting.popleft()
                    # An argument that began with a dash would be taken for a flag.
                    argv = [word.replace("{text}", text.lstrip("- ")) for word in command]
                    self._speaking = process = subprocess.Popen(
                        argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
                    )
                _feed(process, text if argv == list(command) else "")
            except OSError as error:
                log.warning("Cannot speak: %s", error)


def _feed(process: "subprocess.Popen[bytes]", text: str) -> None:
    with process:
        try:
            process.communicate(text.encode(errors="replace"), _LONGEST_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    if process.returncode > 0:
        log.warning("The speech command exited with %d.", process.returncode)


VOICE = Voice()
