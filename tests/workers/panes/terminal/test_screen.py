import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestra.workers.panes.terminal.grid import width_of
from orchestra.workers.panes.terminal.rendering import coloured, plain
from orchestra.workers.panes.terminal.screen import Caret, Modes, new_screen
from orchestra.workers.panes.terminal.style import BOLD, FAINT, PLAIN, UNDERLINE, Style

pytestmark = pytest.mark.usefixtures("screen_engine")


def screen_after(output, cols=10, rows=4, history=0):
    screen = new_screen(cols, rows, history)
    screen.feed(output.encode())
    return screen


def text_of(screen):
    return "\n".join(map(plain, screen.rows())).rstrip("\n")


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("日本\x1b[2Gx", " x本"),
        ("日本\x1b[3Gx", "日x"),
        ("日本語\x1b[2G\x1b[2P", "  語"),
        ("12345678日\r\x1b[@", " 12345678"),
        ("123456789日", "123456789\n日"),
        ("\x1b(0lqk+\x1b(Bq", "┌─┐+q"),
        ("\x1b)0a\x0eq\x0fq", "a─q"),
        ("a\x1b[1;2Cb\x1b[9K\x1b[?4mc", "a bc"),
        ("a\r\nb\r\nc\x1b[2H\x1b[Mx", "a\nx"),
        ("main\x1b[?1049hother\x1b[?1049l!", "main!"),
        ("\x1b[2;3r\x1b[?6h\x1b[9;1Hx", "\n\nx"),
        ("a\x1b[" + "9" * 5000 + "Cb", "ab"),
        ("gone\x1bcx", "x"),
    ],
)
def test_what_sequences_leave_on_the_screen(output, shown):
    assert text_of(screen_after(output)) == shown


@pytest.mark.parametrize(
    ("parameters", "style"),
    [
        ("2", Style(attributes=frozenset({FAINT}))),
        ("1;2;22", PLAIN),
        ("31;102", Style(1, 10)),
        ("38;5;200;48;2;1;2;3;1", Style(200, (1, 2, 3), frozenset({BOLD}))),
        ("38:2::1:2:3;4:3", Style((1, 2, 3), None, frozenset({UNDERLINE}))),
        ("4;4:0", PLAIN),
        ("58;2;1;2;3", PLAIN),
        ("38;5;999", PLAIN),
        ("38;2;1", PLAIN),
        (">4;2", PLAIN),
    ],
)
def test_styles_are_read_and_written(parameters, style):
    row = screen_after(f"\x1b[{parameters}mx").rows()[0]
    assert row[0].style == style
    assert screen_after(coloured(row)).rows()[0] == row


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("ab\r\nc\x1b[6nmore", "\x1b[2;2R"),
        ("\x1b[?6n", "\x1b[?1;1R"),
        ("\x1b[5n", "\x1b[0n"),
        ("\x1b[c", "\x1b[?1;2c"),
        ("\x1b[?2004$p\x1b[?2004h\x1b[?2004$p\x1b[?9999$p", "\x1b[?2004;2$y\x1b[?2004;1$y\x1b[?9999;0$y"),
        ("\x1b]11;?\x07", "\x1b]11;rgb:0000/0000/0000\x1b\\"),
        ("\x1b[18t", "\x1b[8;4;10t"),
        ("\x1b]2;rm -r\x07\x1b[21t", ""),
    ],
)
def test_queries_are_answered(query, answer):
    assert new_screen(10, 4).feed(query.encode()) == answer.encode()


def test_modes_are_reported():
    screen = screen_after("\x1b[?1;2004;1049h\x1b[?25l")
    assert screen.modes() == Modes(bracketed_paste=True, application_cursor=True, alternate_screen=True)
    assert not screen.caret().visible
    screen.feed(b"\x1b[?1;2004;1049l")
    assert screen.modes() == Modes()


def test_fewer_rows_keep_the_row_of_the_caret():
    screen = screen_after("a\r\nb\r\nc")
    screen.resize(5, 2)
    assert (text_of(screen), screen.caret()) == ("b\nc", Caret(1, 1, True))


def test_history_is_bounded_and_takes_nothing_from_the_alternate_screen():
    screen = screen_after("\r\n".join("abcdef") + "\x1b[?1049h" + "x\r\n" * 9, rows=2, history=3)
    assert list(map(plain, screen.history())) == ["b", "c", "d"]


numbers = st.lists(st.sampled_from(["", *"01234567", "38", "47", "1049", "999999999"]), max_size=4)
commands = st.builds(
    lambda prefix, parameters, final: f"\x1b[{prefix}{';'.join(parameters)}{final}".encode(),
    st.sampled_from(["", "", "", "?", ">"]),
    numbers,
    st.sampled_from([*map(chr, range(0x40, 0x7F)), "$p", "!p"]),
)
fragments = st.sampled_from(
    [*"日é\u0301\u200d🚀\r\n\t\b\x0e", "abcdefg", *(f"\x1b{c}" for c in "78DEHMc([]P#")]
)
outputs = st.lists(commands | fragments.map(str.encode) | st.binary(max_size=4), max_size=30).map(b"".join)
sizes = st.tuples(st.integers(2, 9), st.integers(1, 5))


@settings(max_examples=120, deadline=None, database=None, derandomize=True)
@given(st.lists(st.tuples(outputs, sizes), max_size=4))
def test_no_bytes_can_break_the_screen(steps):
    screen = new_screen(6, 3)
    for output, (cols, rows) in steps:
        screen.resize(cols, rows)
        screen.feed(output)
        assert [sum(width_of(cell.text[0]) for cell in row if cell.text) for row in screen.rows()] == [
            cols
        ] * rows
        assert 0 <= screen.caret().row < rows
        assert 0 <= screen.caret().column < cols
        copy = new_screen(cols, rows)
        copy.feed(screen.repaint())
        assert (copy.rows(), copy.caret()) == (screen.rows(), screen.caret())
