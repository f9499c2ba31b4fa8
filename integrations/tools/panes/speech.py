"""Reading agents' replies aloud."""

from orchestra import config
from orchestra.integrations.speech import talkers
from orchestra.integrations.speech.voice import VOICE, find_command
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.org.authority import Right

_NO_BACKEND = "Nothing here can speak. Install espeak-ng or spd-say, or set speech.command."


@tool("speech", Right.WRITE)
def set_talk(call: Call, pane_id: str, enabled: bool) -> Reply:
    """Turn on or off reading aloud the new replies of the agent in a pane."""
    pane = call.database.read(call.pane, pane_id or "?")
    talkers.set_talking(call.launcher, pane, enabled)
    command = find_command(call.settings.speech.command)
    warning = {"warning": _NO_BACKEND} if enabled and not command else {}
    return {"paneId": pane.id, "talk": enabled, "backend": command[0] if command else None, **warning}


@tool("speech", Right.WRITE)
def set_speech(call: Call, muted: bool | None = None, focused_only: bool | None = None) -> Reply:
    """Mute all speech, or limit it to the focused pane. Both settings last until you change them."""
    call.caller.require_unscoped("Changing speech")
    if muted is None and focused_only is None:
        return {"ok": False, "error": "Give muted, focusedOnly, or both."}
    given = {"muted": ("muted", muted), "focusedOnly": ("focused_only", focused_only)}
    for setting, value in given.values():
        if value is not None:
            config.set_value(call.home, f"speech.{setting}", value)
    if muted:
        VOICE.stop()
    return {name: value for name, (_, value) in given.items() if value is not None}


@tool("speech", Right.WRITE)
def stop_speech(call: Call) -> Reply:
    """Stop the current speech, and discard what is queued. Later replies are still spoken."""
    call.caller.require_unscoped("Stopping speech")
    VOICE.stop()
    return {"stopped": True}


def speak_news(services: Services) -> None:
    talkers.speak_news(services.launcher)
