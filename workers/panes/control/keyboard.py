"""Typing into panes. Creating a Keyboard checks that its caller may type there."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from orchestra import config
from orchestra.errors import Forbidden
from orchestra.workers.panes.client import ScreenRead
from orchestra.workers.panes.control.agent_screen import still_in_box
from orchestra.workers.panes.control.launch import Launcher
from orchestra.workspace.gates import InputRequest, refusals
from orchestra.workspace.panes import Pane

# Agents' TUIs take an Enter that comes right behind the text for a part of it.
_ECHO_QUIET_MS = 150
_ECHO_TIMEOUT_MS = 1500
_LONGEST_ANSWER = 3


class Refused(Forbidden):
    """Nothing was typed."""

    code = "refused"


@dataclass(frozen=True, slots=True)
class Prompted:
    settled: bool
    # A second Enter was needed.
    recovered: bool
    screen: ScreenRead


class Keyboard:
    def __init__(self, launcher: Launcher, input_request: InputRequest, pane: Pane) -> None:
        self._launcher = launcher
        self._host = launcher.host
        self._input_request = input_request
        self._pane = pane
        self._check_allowed()

    def _check_allowed(self) -> None:
        input_is_on = config.load(self._launcher.home).control.input
        for reason in self._launcher.database.read(refusals, self._input_request, self._pane, input_is_on):
            raise Refused(reason)

    def write(self, data: str, *, paste: bool = False, enter_after_ms: int | None = None) -> None:
        if paste:
            self._host.paste(self._pane.id, data)
        else:
            self._host.write(self._pane.id, data.encode(errors="replace"))
        if enter_after_ms is not None:
            time.sleep(enter_after_ms / 1000)
            self.press(["enter"])

    def press(self, keys: Sequence[str]) -> None:
        # A person may have taken the pane since the last keys.
        self._check_allowed()
        self._host.send_keys(self._pane.id, keys)

    def submit(self, text: str, *, may_answer: bool = False) -> int:
        """Type a line and press Enter, but never into a dialog. Returns the cursor after the text's echo."""
        before = self._host.read_screen(self._pane.id)
        # A line break around an answer would be an Enter for whatever is asked next.
        text = text.strip() if before.dialog else text
        is_answer = may_answer and 0 < len(text.strip()) <= _LONGEST_ANSWER and text.isprintable()
        if before.password or (before.dialog and not is_answer):
            raise Refused(
                "The pane shows a dialog, which Enter would answer. Read its screen, then use send_keys."
            )
        self.write(text, paste=not is_answer)
        self._host.wait(
            self._pane.id, idle_ms=_ECHO_QUIET_MS, since=before.cursor, timeout_ms=_ECHO_TIMEOUT_MS
        )
        after = self._host.read_screen(self._pane.id)
        if before.dialog and not _is_same_question(before, after, text):
            # The key alone has answered it, and Enter would answer the next.
            return before.cursor
        last_line = after.text.rpartition("\n")[2].strip()
        is_our_text = still_in_box(after, text) or (last_line and last_line[-20:] in text)
        if after.dialog and not before.dialog and not is_our_text:
            raise Refused(
                "A dialog opened while the text was typed, so Enter was not pressed. Read the screen."
            )
        self.press(["enter"])
        return after.cursor

    def prompt(self, text: str, settle_ms: int, timeout_ms: int, abandoned: threading.Event) -> Prompted:
        """Submit, and wait until something other than the echo has come and the pane is quiet."""
        deadline = time.monotonic() + timeout_ms / 1000
        start = cursor = self.submit(text, may_answer=True)
        settled = recovered = False
        while not settled and (left := round((deadline - time.monotonic()) * 1000)) > 0:
            waited = self._host.wait(
                self._pane.id,
                idle_ms=settle_ms,
                since=cursor,
                timeout_ms=min(left, settle_ms + 1000),
                give_up=abandoned.is_set,
            )
            if abandoned.is_set():
                break
            screen = self._host.read_screen(self._pane.id)
            if still_in_box(screen, text) and waited.reason != "exited":
                if not recovered:
                    self.press(["enter"])
                start, recovered = screen.cursor, True
            elif waited.matched:
                output = "".join(self._host.read_raw(self._pane.id, start, strip=True).text.split())
                settled = waited.reason == "exited" or self._is_reply(output, text, start)
            if waited.matched:
                cursor = waited.cursor
        return Prompted(settled, recovered, self._host.read_screen(self._pane.id))

    def _is_reply(self, output: str, text: str, start: int) -> bool:
        """A busy program may echo late. Only then is the text itself, after Enter, no reply."""
        typed = "".join(text.split())
        before = self._host.read_raw(
            self._pane.id, max(start - 4 * len(text.encode(errors="replace")) - 200, 0), strip=True
        )
        was_echoed = "".join(before.text.split()).count(typed) > output.count(typed)
        return bool(output if was_echoed else output.replace(typed, "", 1))


def _is_same_question(before: ScreenRead, after: ScreenRead, answer: str) -> bool:
    """Whether nothing has changed but the answer's echo, or a menu's marker."""
    old, new, echo = ("".join(filter(str.isalnum, text)) for text in (before.text, after.text, answer))
    at = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
    return new in (old, old[:at] + echo + old[at:])
