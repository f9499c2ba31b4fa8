"""The pane host's wire format: a line of JSON each way.

A connection opens with `{"version": N}`. Each request is `{"call": name, ...arguments}`, and each reply
`{"result": ...}` or `{"code", "error"}`. After the reply to `attach` or `changes` comes the stream itself.
"""

import json
from typing import Any

from orchestra.errors import OrchestraError, from_code
from orchestra.workers.panes.frames import Frame
from orchestra.workers.panes.records import ScreenRead
from orchestra.workers.terminal.prompts import InputLine
from orchestra.workers.terminal.runs import Run
from orchestra.workers.terminal.screen import Caret, Modes

VERSION = 1
MAX_REQUEST_BYTES = 64 * 1024 * 1024
_ENCODER = json.JSONEncoder(default=vars, check_circular=False)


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
