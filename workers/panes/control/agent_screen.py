"""What an interactive agent's screen shows. It is a hint, and never evidence that work is done.

An agent that has exited may leave its box on the screen, so look for its process before typing.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from orchestra.workers.agents.agent import KnownAgent
from orchestra.workers.agents.registry import KNOWN
from orchestra.workers.panes.records import ScreenRead
from orchestra.workers.panes.terminal.prompts import InputLine

# In the status line over the box, or in the footer.
_TOKENS = re.compile(r"(?:[↑↓] |^ {8,}|· )(\d[\d,]*(?:\.\d+)?)([kKM]?) (?:tokens|used)\b", re.MULTILINE)
_STATUS_LINES = 10
_FOLDED_PASTE = re.compile(r"\[Pasted (?:text|content)[^\]]*\]", re.IGNORECASE)
_ENOUGH_TO_KNOW = 40
# Codex drops its busy line while it prints an answer, but keeps a spinner in the title.
_BUSY_TITLE = re.compile(r"[\u2801-\u28ff]|Working…")
_BUSY = re.compile(r"\(.*\d.*esc to interrupt\)|\(esc to cancel, \d")


@dataclass(frozen=True)
class AgentState:
    kind: str
    state: Literal["working", "idle", "needs-input"]
    model: str | None
    tokens: int | None


def read_state(screen: ScreenRead, agent: KnownAgent | None = None) -> AgentState | None:
    """None if no agent's box or dialog is showing. Give the agent if its process has told you which it is."""
    agent, screen = agent or _recognise(screen.text), with_box(screen)
    asking = screen.dialog or screen.password
    if agent is None or not (asking or screen.input_line):
        return None
    models = agent.screen_model.findall(screen.text)
    is_idle = screen.awaiting_input and not _BUSY_TITLE.search(screen.title)
    return AgentState(
        kind=agent.name,
        state="needs-input" if asking else "idle" if is_idle else "working",
        model=models[-1] if models else None,
        tokens=_tokens(screen.text),
    )


def ready_for_typing(screen: ScreenRead) -> bool:
    """The agent is idle, no dialog would take the keys, and nobody has left a draft in the box."""
    state, box = read_state(screen), with_box(screen).input_line
    return bool(state and state.state == "idle" and box and box.kind != "typed")


def still_in_box(screen: ScreenRead, text: str) -> bool:
    """Whether text that we typed waits unsent, so that one more Enter would send it and do nothing else."""
    box = with_box(screen).input_line
    if box is None or box.kind != "typed" or screen.dialog:
        return False
    if _FOLDED_PASTE.fullmatch(box.text):
        return True
    # The box wraps the text as it likes, and shows only the end of a long one.
    shown, ours = "".join(box.text.split()), "".join(text.split())
    return ours.endswith(shown) and len(shown) >= min(len(ours), _ENOUGH_TO_KNOW)


def with_box(screen: ScreenRead) -> ScreenRead:
    """Fills in `input_line` and `awaiting_input` for a box that has no rules around it.

    Codex and Gemini CLI shade theirs when the terminal tells them its background colour, as a pane does.
    """
    if screen.input_line or screen.dialog:
        return screen
    for agent in KNOWN.values():
        if agent.shaded_box and (found := agent.shaded_box.search(screen.text)):
            text = "\n".join(line.strip() for line in (found["hint"] or found["typed"]).split("\n")).strip()
            box = InputLine(text, "suggestion" if found["hint"] else "typed")
            return replace(screen, input_line=box, awaiting_input=not _BUSY.search(_status(screen.text)))
    return screen


def _status(text: str) -> str:
    return "\n".join([line for line in text.splitlines() if line.strip()][-_STATUS_LINES:])


def _recognise(text: str) -> KnownAgent | None:
    """The lowest match counts: what is above it may be an earlier program's, or the conversation."""
    matches = {found.end(): agent for agent in KNOWN.values() for found in agent.screen_sign.finditer(text)}
    return matches[max(matches)] if matches else None


def _tokens(text: str) -> int | None:
    found = _TOKENS.findall(_status(text))
    if not found:
        return None
    number, unit = found[-1]
    return round(float(number.replace(",", "")[:15]) * {"": 1, "k": 1e3, "m": 1e6}[unit.lower()])
