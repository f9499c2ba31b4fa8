"""Whether a program is at work: by its own markers if it prints any, else by its silence."""

from typing import Literal

Activity = Literal["busy", "idle", "awaiting-input", "done", "error", "exited"]

IDLE_SECONDS = 10

_MARKERS: dict[str, Activity] = {
    "133;A": "idle",
    "133;B": "idle",
    "133;C": "busy",
    "133;D": "idle",
    "9;hp;state=busy": "busy",
    "9;hp;state=awaiting-input": "awaiting-input",
    "9;hp;state=done": "done",
    "9;hp;state=error": "error",
}


def marked_activity(osc: str) -> Activity | None:
    """What an OSC string says of its program, if it is a marker."""
    fields = osc.split(";", 3)
    return _MARKERS.get(";".join(fields[:2])) or _MARKERS.get(";".join(fields[:3]))


def activity(marked: Activity | None, silent_seconds: float) -> Activity:
    return marked or ("idle" if silent_seconds >= IDLE_SECONDS else "busy")
