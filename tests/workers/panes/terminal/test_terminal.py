import random

import pytest

from orchestra.workers.panes.terminal.prompts import IDLE_SECONDS, activity
from orchestra.workers.panes.terminal.rendering import plain
from orchestra.workers.panes.terminal.screen import new_screen
from orchestra.workers.panes.terminal.terminal import MAX_BACKLOG, Terminal, without_queries
from orchestra.workers.process.escapes import strip_escapes

PLAIN_PIECES = ["line\r\n", "日本\r\n", "a long line that wraps around\r\n", "bare\n", "\t", "\r", "\x1b[K"]
PENS = ["\x1b[31m", "\x1b[39m", "\x1b[44m", "\x1b[1m", "\x1b[22m", "\x1b[38;5;9m"]
RARE_PIECES = [
    "\x1b[0m",
    "\x1b[m",
    "\x1b[2;3r",
    "\x1b[r",
    "\x1b[H",
    "\x1b[?1049h",
    "\x1b[?1049l",
    "\x1b7",
    "\x1b8",
]
RARE_PIECES += ["\x1b)0", "\x0e", "\x0f", "\x1b]2;many\r\nlines" + "\r\n" * 300 + "\x07", "\x1b[6n"]


def catch_up(terminal):
    answers = b""
    while terminal.backlog:
        answers += terminal.advance()
    return answers


@pytest.mark.parametrize("seed", range(40))
def test_feeding_lazily_ends_in_the_same_state(seed, screen_engine):
    rng = random.Random(seed)
    weights = [60] * len(PLAIN_PIECES) + [3] * len(PENS) + [0.2] * len(RARE_PIECES)
    output = "".join(rng.choices(PLAIN_PIECES + PENS + RARE_PIECES, weights, k=1500)).encode()
    eager, lazy = new_screen(20, 5), Terminal(20, 5)
    expected, answers = eager.feed(output), b""
    while output:
        size = rng.randint(1, 2000)
        lazy.receive(output[:size])
        output = output[size:]
        if rng.random() < 0.5:
            answers += lazy.advance()
    assert answers + catch_up(lazy) == expected
    assert lazy.screen.repaint() == eager.repaint()


def test_lines_that_scroll_away_never_reach_the_screen(monkeypatch):
    terminal, fed = Terminal(20, 5), []
    feed = terminal.screen.feed
    monkeypatch.setattr(terminal.screen, "feed", lambda data: fed.append(data) or feed(data))
    terminal.receive(b"".join(b"\x1b[32mok\x1b[39m %d\r\n" % number for number in range(100_000)))
    assert terminal.is_due()
    catch_up(terminal)
    assert plain(terminal.screen.rows()[3]) == "ok 99999"
    assert sum(map(len, fed)) < 1000


@pytest.mark.parametrize(
    "query", [b"\x1b[6n", b"\x1b[c", b"\x1b[>c", b"\x1b[>q", b"\x1b[?2026$p", b"\x1b]10;?\x1b\\", b"\x1b[18t"]
)
def test_a_query_cannot_wait_even_if_it_comes_byte_by_byte(query, screen_engine):
    terminal = Terminal(20, 5)
    terminal.receive(b"\x1b[Htext")
    assert not terminal.is_due()
    seen = b"".join(terminal.receive(bytes([byte])) for byte in query)
    assert terminal.is_due()
    assert catch_up(terminal)
    assert not terminal.is_due()
    assert without_queries(seen) in (b"", b"\x1b\\")


def test_an_endless_string_is_not_kept(screen_engine):
    terminal = Terminal(20, 5)
    terminal.receive(b"a\x1bPq")
    for _ in range(40):
        terminal.receive(b"#" * 65536)
    terminal.receive(b"##\x1b\\b")
    assert len(terminal.backlog) < MAX_BACKLOG
    catch_up(terminal)
    assert plain(terminal.screen.rows()[0]) == "ab"


def test_the_title_and_markers_are_known_without_the_screen():
    terminal = Terminal(20, 5)
    terminal.receive("\x1b]0;✳ wo\trk\x07\x1b]9;a notification\x07".encode())
    assert (terminal.title, terminal.marked) == ("✳ work", None)
    for marker, marked in [
        ("133;C", "busy"),
        ("133;D;0", "idle"),
        ("9;hp;state=awaiting-input", "awaiting-input"),
    ]:
        terminal.receive(f"\x1b]{marker}\x1b\\".encode())
        assert terminal.marked == marked


def test_silence_decides_only_where_there_are_no_markers():
    assert activity(None, IDLE_SECONDS - 1) == "busy"
    assert activity(None, IDLE_SECONDS) == "idle"
    assert activity("busy", 100 * IDLE_SECONDS) == "busy"


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("\x1b[1;31mred\x1b[0m\r\n\r\nnext\r\n", "red\n\nnext\n"),
        ("Do\x1b[4Gyou\x1b[Cwant", "Do you want"),
        ("\x1b[Htop\x1b[5;1Hbottom", "top\nbottom"),
        ("10%\r20%\r\n\x1b[?2004l\rdone\x07", "10%\n20%\ndone"),
        ("\x1b]8;;https://example.invalid\x1b\\link\x1b]8;;\x07\x1bP+q54\x1b\\\x1b(B", "link"),
    ],
)
def test_stripping_keeps_words_and_lines_apart(output, text):
    assert strip_escapes(output) == text
