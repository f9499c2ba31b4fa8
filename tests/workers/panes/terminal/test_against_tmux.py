"""Random output must leave the same cells here as in tmux.

Where tmux differs from xterm, which programs are told that they have, the output stays clear: relative moves
at the right edge, the column after inserting or deleting lines, and edits to half of a wide character.
"""

import random
import shutil
import subprocess

import pytest

from orchestra.workers.panes.terminal.rendering import plain
from orchestra.workers.panes.terminal.screen import new_screen

from support import wait_until

pytestmark = pytest.mark.usefixtures("screen_engine")

COLS, ROWS = 40, 12
SEEDS = range(40)
PENS = ["0", "1", "2", "22", "4", "7", "31", "44", "39;49", "92", "38;5;120", "48;2;1;2;3", "38:5:200"]


def edit(rng, screen):
    count, row, column = rng.randint(1, 5), rng.randint(1, ROWS), rng.randint(1, COLS)
    text = "".join(rng.choices("abcdefghij klmnopé─", k=rng.randint(1, 60)))
    caret = screen.caret()
    anywhere = [
        *[text] * 6,
        *["\r\n"] * 3,
        "\r",
        "\x1bE",
        f"\x1b[{row};{column}H",
        f"\x1b[{column}G",
        f"\x1b[{count}{rng.choice('EF')}",
        f"\x1b[{rng.choice(PENS)}m",
        f"\x1b[{count}{rng.choice('ST')}",
        f"\x1b[{row};{rng.randint(1, ROWS)}r",
        "\x1b[r",
        "\x1b]0;title\x07\x1b[>4;2m\x1b[?2026h\x1b[?2026l\x1b[<u",
    ]
    inside = [
        "\n",
        "\t",
        "\x1bD",
        "\x1bM",
        f"\x1b[{row}d",
        f"\x1b[{count}{rng.choice('ABCDPXZ')}",
        f"\x1b[{rng.choice('012')}K",
        f"\x1b[{rng.choice('0112')}J",
        f"\x1b7\x1b[{row};{column}H\x1b[{rng.choice(PENS)}m{text}\x1b8",
        f"\x1b[?1049h{text}\x1b[?1049l",
        f"\x1b[r\x1b[{row}H\x1b[{count}{rng.choice('LM')}\r",
    ]
    early = ["\b", f"\x1b[{count}@", f"x\x1b[{count}b", "\x1b[4hin\x1b[4l"]
    return rng.choice(anywhere + inside * (caret.column < COLS - 1) + early * (0 < caret.column < COLS - 12))


def wide_text(rng, _screen):
    words = ["日本語", "🚀", "e\u0301", "한글", "plain", " ", "x", "\r\n", f"\x1b[{rng.choice(PENS)}m"]
    return "".join(rng.choices(words, k=3))


def looks(rows):
    """The text and the styles of characters. tmux's capture leaves out blanks at the ends of rows."""
    return [(plain(row), [cell.style for cell in row if cell.text.strip()]) for row in rows]


@pytest.fixture
def tmux(tmp_path):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")

    def run(*arguments):
        # A relative path, since the address of a socket must be short.
        command = ["tmux", "-u", "-S", "tmux.sock", "-f", "/dev/null", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout.decode()

    yield run
    run("kill-server")


@pytest.mark.parametrize("step", [edit, wide_text])
def test_random_output_looks_as_in_tmux(step, tmux, tmp_path):
    screens = {}
    for seed in SEEDS:
        rng, screen, output = random.Random(seed), new_screen(COLS, ROWS), b""
        for _ in range(120):
            piece = step(rng, screen).encode()
            screen.feed(piece)
            output += piece
        (tmp_path / f"{seed}.bin").write_bytes(output + b"\x1b]2;finished\x07")
        command = f"stty -opost -echo; cat {seed}.bin; exec sleep 600"
        tmux("new-session", "-d", "-s", f"s{seed}", "-x", str(COLS), "-y", str(ROWS), command)
        screens[seed] = screen
    wait_until(lambda: tmux("list-panes", "-a", "-F", "#{pane_title}").split() == ["finished"] * len(SEEDS))
    for seed, screen in screens.items():
        target = ["-t", f"=s{seed}:"]
        caret, captured = tmux(
            "display", "-p", *target, "#{cursor_y} #{cursor_x}", ";", "capture-pane", "-p", "-e", *target
        ).split("\n", 1)
        theirs = new_screen(COLS, ROWS)
        theirs.feed(captured.removesuffix("\n").replace("\n", "\x1b[E").encode())
        assert looks(screen.rows()) == looks(theirs.rows()), f"seed {seed}"
        row, column = map(int, caret.split())
        assert (screen.caret().row, screen.caret().column) == (row, min(column, COLS - 1)), f"seed {seed}"
