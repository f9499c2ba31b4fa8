from dataclasses import replace
from pathlib import Path

import pytest

from orchestra.workers.panes.control.agent_screen import read_state, ready_for_typing, still_in_box
from orchestra.workers.panes.records import ScreenRead
from orchestra.workers.panes.terminal.prompts import InputLine, find_prompt
from orchestra.workers.panes.terminal.rendering import plain
from orchestra.workers.panes.terminal.terminal import Terminal

DATA = Path(__file__).parents[1] / "panes" / "terminal" / "data"
MODELS = {"claude": "Opus 5.6", "codex": "mock-model", "gemini": "gemini-2.5-flash"}


def shown(recording):
    terminal = Terminal(120, 40)
    terminal.receive((DATA / f"{recording}.bin").read_bytes())
    while terminal.backlog:
        terminal.advance()
    screen = terminal.screen
    prompt = find_prompt(screen.rows())
    text = "\n".join(map(plain, screen.rows())).rstrip()
    asks = prompt.awaiting_input, prompt.dialog, prompt.password, prompt.input_line
    return ScreenRead(text, 0, *asks, terminal.title, screen.modes(), screen.caret(), 120, 40)


@pytest.fixture(scope="module")
def idle():
    return shown("agents/claude-idle")


@pytest.mark.parametrize("name", sorted(path.stem for path in DATA.glob("agents/*.bin")))
def test_each_recorded_screen(name):
    kind, moment = name.split("-", 1)
    expected = {"idle": "idle", "done": "idle", "busy": "working"}.get(moment, "needs-input")
    screen = shown(f"agents/{name}")
    state = read_state(screen)
    assert (state.kind, state.state, state.tokens) == (kind, expected, None)
    assert state.model == MODELS[kind] or (expected == "needs-input" and state.model is None)
    assert ready_for_typing(screen) == (expected == "idle")
    assert not still_in_box(screen, screen.input_line.text if screen.input_line else "1. Yes")


@pytest.mark.parametrize("name", ["real_bash_readline", "real_fzf", "real_python313_repl"])
def test_other_programs_are_no_agents(name):
    screen = shown(f"screens/{name}")
    assert (read_state(screen), ready_for_typing(screen)) == (None, False)


def test_tokens_come_from_the_status_line_and_not_from_the_conversation(idle):
    assert read_state(replace(idle, text=f"✶ Forming… (9s · ↓ 1.2k tokens)\n{idle.text}")).tokens == 1200
    assert read_state(replace(idle, text=f"● That takes 500 tokens.\n{idle.text}")).tokens is None


LONG = "Please look at the failing test, and then tell me what you make of it. " * 3


@pytest.mark.parametrize(
    ("box", "ours", "expected"),
    [
        ("fix the\nbug", "fix the bug", True),
        (LONG[-80:], LONG, True),
        ("[Pasted text #1 +9 lines]", LONG, True),
        ("bug", "fix the bug", False),
        ("fix the bug and my own words", "fix the bug", False),
        ("my draft fix the bug", "fix the bug", False),
    ],
)
def test_whose_text_is_in_the_box(box, ours, expected, idle):
    screen = replace(idle, input_line=InputLine(box, "typed"))
    assert (still_in_box(screen, ours), ready_for_typing(screen)) == (expected, False)


SHADED = {
    "codex": (
        "› earlier\n\n{busy}\n\n› {box}\n\n  gpt default · ~/demo · a title\n  that wraps\n  ? for shortcuts",
        "Ask Codex to do anything",
    ),
    "gemini": (
        "\n\n > earlier\n\n{busy}\n────────\n Shift+Tab to accept edits"
        "\n\n > {box}\n\n workspace  /model\n ~/demo  gemini-2.5",
        "  Type your message or @path/to/file",
    ),
}
BUSY = {"codex": "• Working (2s • esc to interrupt)", "gemini": " ⠏ Thinking... (esc to cancel, 2s)"}


@pytest.mark.parametrize("kind", SHADED)
def test_a_box_without_rules(kind, idle):
    layout, hint = SHADED[kind]

    def screen(box=hint, busy="", after=""):
        return replace(
            idle, text=layout.format(box=box, busy=busy) + after, input_line=None, awaiting_input=False
        )

    assert (read_state(screen()).kind, ready_for_typing(screen())) == (kind, True)
    assert read_state(screen(busy=BUSY[kind])).state == "working"
    assert read_state(replace(screen(), title="⠋ demo")).state == "working"
    typed = screen(box="one\n\n   two")
    assert (still_in_box(typed, "one\n\ntwo"), ready_for_typing(typed)) == (True, False)
    assert read_state(screen(after="\n$ ")) is None
