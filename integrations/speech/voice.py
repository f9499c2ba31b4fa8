"""The program that speaks, and the one line of texts that wait for it."""

import logging
import re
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


# From Markdown to something worth listening to.

LONGEST = 1200
_REWRITES = (
    (r"(?ms)^[ \t]*(```|~~~).*?(^[ \t]*\1|\Z)", " Code block. "),
    (r"!?\[([^\[\]\n]*)\]\([^()\s]*\)", r"\1"),
    (r"https?://\S*[^\s.,;:!?)]", "a link"),
    (r"(?m)^[ \t]*(#+|>+|[-*+]|\d+[.)])[ \t]+", ""),
    (r"[*`|~]+|\b_+|_+\b|-{3,}", ""),
    (r"[\s\x00-\x1f\x7f]+", " "),
)


def for_speech(markdown: str) -> str:
    text = markdown[: 20 * LONGEST]
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip()
    if len(text) > LONGEST:
        whole_sentences = text[:LONGEST].rpartition(". ")[0]
        text = f"{whole_sentences or text[:LONGEST]}."
    return text
