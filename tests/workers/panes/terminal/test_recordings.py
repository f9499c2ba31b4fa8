"""Each `NAME.bin` is a program's output, and `NAME.txt` is what tmux showed for it."""

import unicodedata
from pathlib import Path

import pytest

from orchestra.workers.panes.terminal.prompts import InputLine, find_prompt
from orchestra.workers.panes.terminal.rendering import plain
from orchestra.workers.panes.terminal.screen import new_screen
from orchestra.workers.panes.terminal.terminal import Terminal

DATA = Path(__file__).parent / "data"
SIZES = {"screens": (80, 24), "agents": (120, 40)}
RECORDINGS = sorted(DATA.glob("*/*.bin"))
BOXES = {
    "claude": InputLine("", "empty"),
    "codex": InputLine("Ask Codex to do anything", "suggestion"),
    "gemini": InputLine("Type your message or @path/to/file", "suggestion"),
}


def play(recording, piece_size=4096):
    terminal = Terminal(*SIZES[recording.parent.name])
    data = recording.read_bytes()
    for start in range(0, len(data), piece_size):
        terminal.receive(data[start : start + piece_size])
        while terminal.backlog:
            terminal.advance()
    return terminal.screen


def lines_of(text):
    return [line.rstrip() for line in unicodedata.normalize("NFC", text).rstrip().split("\n")]


@pytest.mark.parametrize("piece_size", [7, 4096])
@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_the_screen_is_right_wherever_the_output_is_cut(recording, piece_size, screen_engine):
    shown = "\n".join(map(plain, play(recording, piece_size).rows()))
    assert lines_of(shown) == lines_of(recording.with_suffix(".txt").read_text(encoding="utf-8"))


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_a_repaint_gives_the_same_cells(recording, screen_engine):
    screen = play(recording)
    copy = new_screen(*SIZES[recording.parent.name])
    copy.feed(screen.repaint())
    assert (copy.rows(), copy.caret(), copy.modes()) == (screen.rows(), screen.caret(), screen.modes())


@pytest.mark.parametrize("recording", sorted(DATA.glob("agents/*.bin")), ids=lambda path: path.stem)
def test_an_agent_is_seen_to_work_wait_or_ask(recording):
    agent, state = recording.stem.split("-", 1)
    prompt = find_prompt(play(recording).rows())
    asks = state not in ("busy", "idle", "done")
    assert prompt.dialog == asks
    assert prompt.awaiting_input == (state != "busy")
    assert prompt.input_line == (None if asks else BOXES[agent])
