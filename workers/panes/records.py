"""What goes to the pane host and what comes back. A cursor counts the bytes that a pane has ever printed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestra.errors import Conflict
from orchestra.workers.terminal.activity import Activity
from orchestra.workers.terminal.prompts import InputLine
from orchestra.workers.terminal.screen import Caret, Modes

GRACE_SECONDS = 5.0


class PaneExited(Conflict):
    """The call needs a program that is running in the pane."""

    code = "pane-exited"

    @classmethod
    def of(cls, pane_id: str) -> "PaneExited":
        return cls(f"Nothing is running in pane {pane_id}. Restart it first.")


@dataclass(frozen=True)
class Launch:
    """`env` is the whole environment, and `argv[0]` is looked up on its PATH."""

    pane_id: str
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    cols: int = 80
    rows: int = 24


@dataclass(frozen=True)
class PaneProcess:
    pane_id: str
    pid: int | None = None
    status: Literal["running", "exited"] = "exited"
    exit_code: int | None = None  # 128 + n for signal n. None while it runs, or if its host died first.
    activity: Activity = "exited"
    cursor: int = 0
    cols: int = 80
    rows: int = 24
    title: str = ""
    quiet_ms: int = 0  # Since a running pane's last input or output.


@dataclass(frozen=True)
class RawRead:
    text: str
    cursor: int  # Pass it as `since` to go on.
    truncated: bool  # Output from before `text` was asked for, but is no longer kept or did not fit.
    more: bool  # Output after `cursor` did not fit.


@dataclass(frozen=True)
class ScreenRead:
    text: str
    cursor: int
    awaiting_input: bool
    dialog: bool  # A menu or a yes-or-no question is showing, which Enter would answer.
    password: bool
    input_line: InputLine | None
    title: str
    modes: Modes
    caret: Caret
    cols: int
    rows: int


@dataclass(frozen=True)
class Waited:
    matched: bool  # What was waited for happened.
    reason: Literal["text", "idle", "exited", "timeout"]
    cursor: int


@dataclass(frozen=True)
class Hit:
    pane_id: str
    line: int  # The screen's top row is 0, and the scrollback counts down from -1.
    text: str


ChangeKind = Literal["output", "exit", "activity"]


@dataclass(frozen=True)
class Change:
    pane_id: str
    kind: ChangeKind
