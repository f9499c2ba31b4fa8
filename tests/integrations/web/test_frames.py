import os

import pytest

from orchestra.workers.panes.client import Launch, PaneHost
from orchestra.workers.panes.frames import wrapped_among
from orchestra.workers.panes.terminal.keys import encode_mouse
from orchestra.workers.panes.terminal.rendering import runs
from orchestra.workers.panes.terminal.screen import new_screen


def test_runs_keep_styles_and_the_columns_of_wide_characters():
    screen = new_screen(20, 1)
    screen.feed("a日本b\x1b[1;31me\u0301x\x1b[0;48;2;1;2;3m \x1b[0m".encode())
    found = runs(screen.rows()[0])
    assert [run.columns for run in found] == [1, 2, 2, 1, 2, 1]
    assert [run.text for run in found[:4]] == ["a", "日", "本", "b"]
    assert [run[2:] for run in found[4:]] == [(1, None, [1]), (None, (1, 2, 3), [])]


def test_frames_follow_a_pane_through_a_resize_its_exit_and_a_restart(home):
    def shown(frame):
        return {index: "".join(run.text for run in row) for index, row in frame.changed}

    def start(script):
        host.spawn([Launch("p", ["/bin/sh", "-c", script], "/", {}, cols=20, rows=3)])

    with PaneHost(home) as host:
        start("echo one; read line")
        assert host.wait("p", text="one", timeout_ms=60_000).matched
        host.write("p", b"t")
        assert host.wait("p", regex="^t$", timeout_ms=60_000).matched
        first = host.read_frames({"p": 0, "unknown": 0}).pop("p")
        assert (shown(first), first.caret) == ({0: "one", 1: "t", 2: ""}, (1, 1))
        assert host.read_frames({"p": first.stamp}) == {}

        host.write("p", b"wo")
        assert host.wait("p", text="two", timeout_ms=60_000).matched
        assert shown(host.read_frames({"p": first.stamp})["p"]) == {1: "two"}
        host.resize("p", 30, 4)
        resized = host.read_frames({"p": first.stamp})["p"]
        assert (resized.cols, resized.rows, len(resized.changed)) == (30, 4, 4)

        host.end("p")
        last = host.read_frames({"p": resized.stamp})["p"]
        assert (shown(last)[1], last.caret) == ("two", None)
        assert host.read_frames({"p": last.stamp}) == {}

        start("echo new; read line")
        assert host.wait("p", text="new", timeout_ms=60_000).matched
        assert shown(host.read_frames({"p": last.stamp})["p"]) == {0: "new", 1: "", 2: ""}


@pytest.mark.parametrize("native", [True, False])
def test_rows_that_wrap_are_known_also_after_a_repaint(native):
    screen, copy = (new_screen(5, 6, native=native) for _ in range(2))
    screen.feed(b"gone\r\n12345\r\nabcd efghij\r\nerased\r\x1b[A\x1b[K\n")
    screen.feed(b"\x1b[S")
    copy.feed(screen.repaint())
    assert wrapped_among(screen.rows()) == wrapped_among(copy.rows()) == [0, 1]
    assert copy.rows() == screen.rows()


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ("", b""),
        ("1000", b'\x1b[M"%$\x1b[M#%$'),
        ("1000;1006", b"\x1b[<2;5;4M\x1b[<2;5;4m"),
        ("1002;1006", b"\x1b[<2;5;4M\x1b[<34;5;4M\x1b[<2;5;4m"),
    ],
)
def test_the_mouse_is_reported_as_the_program_asked(asked, sent):
    screen = new_screen(20, 5)
    screen.feed(f"\x1b[?{asked}h".encode())
    assert (
        b"".join(encode_mouse(one, 2, 4, 3, screen.modes()) for one in ("press", "drag", "release")) == sent
    )


def test_scrollback_joins_its_screen_during_a_flood(home):
    with PaneHost(home) as host:
        host.spawn([Launch("p", ["/bin/sh", "-c", "seq 999999999"], "/", dict(os.environ), cols=20, rows=5)])
        assert host.wait("p", regex=r"^\d{4}", timeout_ms=60_000).matched
        found = [host.read_scrollback("p", 50) for _ in range(5)]
        host.end("p")
    for one in found:
        # The last row may hold half a number.
        numbers = [int(row[0].text) for row in [*one.rows, *one.screen[:-1]]]
        assert numbers == list(range(numbers[0], numbers[0] + 54))
