"""What the pane host and its clients send each other, and its encoding as lines of JSON.

A connection opens with `{"version": N}`. Each request is `{"call": name, ...arguments}`, and each reply is
`{"result": ...}` or `{"code", "error"}`. After the reply to `attach` or `changes` comes the stream itself.

A cursor is a position in a pane's output: the number of bytes that the pane had printed by then.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from orchestra.errors import Conflict, OrchestraError, from_code
from orchestra.workers.panes.frames import Frame
from orchestra.workers.panes.terminal.prompts import Activity, InputLine
from orchestra.workers.panes.terminal.rendering import Run
from orchestra.workers.panes.terminal.screen import Caret, Modes

VERSION = 1
MAX_REQUEST_BYTES = 64 * 1024 * 1024
GRACE_SECONDS = 5.0
_ENCODER = json.JSONEncoder(default=vars, check_circular=False)


class PaneExited(Conflict):
    """The call needs a program that is running in the pane."""

    code = "pane-exited"

    @classmethod
    def of(cls, pane_id: str) -> "PaneExited":
        return cls(f"Nothing is running in pane {pane_id}. Restart it first.")


@dataclass(frozen=True)
class Launch:
    """A launch spec. `env` is the whole environment, and `argv[0]` is looked up on its PATH."""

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


@dataclass(frozen=True)
class Change:
    pane_id: str
    kind: Literal["output", "exit", "activity"]


def encode(message: object) -> bytes:
    return _ENCODER.encode(message).encode() + b"\n"


def encode_result(result: object) -> bytes:
    return encode({"result": result})


def encode_error(error: OrchestraError) -> bytes:
    return encode({"code": error.code, "error": str(error)})


def decode_reply(line: bytes) -> Any:
    reply = json.loads(line.decode())
    if "error" in reply:
        raise from_code(reply["code"], reply["error"])
    return reply["result"]


def decode_screen(fields: dict[str, Any]) -> ScreenRead:
    fields["input_line"] = fields["input_line"] and InputLine(**fields["input_line"])
    fields["modes"] = Modes(**fields["modes"])
    fields["caret"] = Caret(**fields["caret"])
    return ScreenRead(**fields)


def decode_frame(fields: dict[str, Any] | None) -> Frame | None:
    if fields is None:
        return None
    fields["changed"] = [(index, list(map(Run._make, row))) for index, row in fields["changed"]]
    fields["caret"] = fields["caret"] and tuple(fields["caret"])
    return Frame(**fields)
