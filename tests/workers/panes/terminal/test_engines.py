"""The choice of engine, and that both draw the same."""

import random
import sys

import pytest

from orchestra.errors import InvalidInput
from orchestra.workers.panes.terminal.pyte_screen import PyteScreen
from orchestra.workers.panes.terminal.rendering import plain
from orchestra.workers.panes.terminal.screen import new_screen

TEXTS = [
    "abc",
    "some longer text",
    "é─",
    "日本",
    "🚀",
    "\r\n",
    "\n",
    "\r",
    "\t",
    "\b",
    "\x0f",
    "\x00\x07\x18",
]
PENS = [
    "",
    "0",
    "1;4",
    "2;7",
    "22",
    "31;104",
    "38;5;200",
    "48;2;1;2;3",
    "38:5:9",
    "4:3",
    "38;5;999",
    "58;5;1",
    "38;5",
    "48;2",
    "1;38",
]
OTHERS = [
    "7",
    "8",
    "D",
    "E",
    "M",
    "(B",
    "[6n",
    "[?7$p",
    "]11;?\x07",
    "[4h",
    "[?25l",
    "[?1;25h",
    "[?2026h",
    "[4l",
    "[?6h",
    "[?6l",
    "[r",
    "[2;4r",
]
RARE = [
    "c",
    "H",
    "#8",
    "(0",
    ")0",
    "[!p",
    "[?1049h",
    "[?1049l",
    "[?7l",
    "[?7h",
    "[?3h",
    "[?69h",
    "[?2J",
    "_Ga=q",
]


@pytest.fixture
def native(monkeypatch):
    pytest.importorskip("pyghostty")
    monkeypatch.setenv("ORCHESTRA_SCREEN", "ghostty")


def test_ghostty_is_used_when_it_is_installed(native, monkeypatch):
    monkeypatch.delenv("ORCHESTRA_SCREEN")
    assert type(new_screen(9, 3)).__name__ == "GhosttyScreen"
    monkeypatch.setenv("ORCHESTRA_SCREEN", "pyte")
    assert type(new_screen(9, 3)) is PyteScreen


def test_an_engine_that_cannot_be_had_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyghostty", None)
    assert type(new_screen(9, 3)) is PyteScreen
    for chosen, fix in [("ghostty", r"orchestra-agents\[fast\]"), ("kitty", "pyte or ghostty")]:
        monkeypatch.setenv("ORCHESTRA_SCREEN", chosen)
        with pytest.raises(InvalidInput, match=fix):
            new_screen(9, 3)


def test_a_redraw_is_not_drawn_in_python(native, monkeypatch):
    screen = new_screen(20, 3)
    screen.feed("\x1b[?1049he\u0301".encode())
    screen.feed(b"\x1b[2J")
    monkeypatch.setattr("orchestra.workers.panes.terminal.pyte_fixes.FixedScreen.draw", None)
    screen.feed("\x1b[?25l\x1b7\x1b[2;3H\x1b[1;38;5;9m│日\x1b(B\x1b[m\x1b[K\x1b8\x1b[?25h".encode())
    assert [cell.text for cell in screen.rows()[1][2:5]] == ["│", "日", ""]


def piece(rng):
    command = f"\x1b[{rng.choice(['', 0, 1, 2, 3, 9999])}{rng.choice('@ABCDEFGHIJKLMPSTXZ`ade')}"
    choices = [rng.choice(TEXTS), f"\x1b[{rng.choice(PENS)}m", command]
    choices += [f"\x1b{rng.choice(OTHERS)}", f"\x1b{rng.choice(RARE)}"]
    return rng.choices(choices, [12, 4, 8, 4, 1])[0]


def looks(screen):
    rows = [(plain(row), [cell.style for cell in row if cell.text.strip()]) for row in screen.rows()]
    return rows, screen.caret(), screen.modes()


def test_both_engines_draw_the_same_away_from_the_right_edge(native):
    """There libghostty follows xterm, and pyte tmux."""
    for seed in range(30):
        rng, ours, theirs = random.Random(seed), PyteScreen(24, 5, 0), new_screen(24, 5)
        for _ in range(80):
            output = (("\r\x1b[K" if ours.caret().column > 6 else "") + piece(rng)).encode()
            assert theirs.feed(output) == ours.feed(output)
            assert looks(theirs) == looks(ours), f"seed {seed}: {output}"


@pytest.mark.parametrize(("cols", "rows"), [(2, 1), (3, 2), (9, 4), (1000, 30)])
def test_long_random_output_leaves_a_whole_screen(native, cols, rows):
    rng, screen = random.Random(cols), new_screen(cols, rows)
    for _ in range(3000):
        output = piece(rng)
        if output[1:] not in RARE:
            screen.feed(f"\x1b[38;2;{rng.randrange(256)};{rng.randrange(256)};0m{output}".encode())
    assert [len(row) for row in screen.rows()] == [cols] * rows
    assert all(row[0].text for row in screen.rows())
