import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.errors import DaemonError, InvalidInput
from orchestra.workers.panes.records import Hit

from support import wait_until

LONG = 60_000


@pytest.mark.parametrize("then", ["read line", "exit"])
def test_the_screen_its_colours_and_its_scrollback(each_engine, host, start, then):
    script = rf"printf '\033]2;build\007'; seq 5000; printf '\033[31mred\033[0m'; {then}"
    process = start(script, ready=None if then == "exit" else "red", rows=3)
    screen = host.read_screen("p")
    assert (screen.text, screen.title, screen.rows) == ("4999\n5000\nred", "build", 3)
    assert screen.cursor == host.processes(["p"])["p"].cursor >= process.cursor
    assert host.read_screen("p", colour=True).text.endswith("\x1b[0;31mred\x1b[0m")
    assert host.read_screen("p", scrollback=1000).text.split() == [*map(str, range(3999, 5001)), "red"]


def test_a_full_screen_program_adds_nothing_to_the_scrollback(host, start):
    start(r"seq 4; printf '\033[?1049h'; seq 1000 2000; printf ready; read line", ready="ready", rows=3)
    screen = host.read_screen("p", scrollback=5)
    assert screen.modes.alternate_screen
    assert screen.text.split() == ["1", "2", "1999", "2000", "ready"]


def test_a_password_prompt_is_known_by_its_silent_terminal(host, start):
    start("stty -echo; printf 'Mot de passe '; read word; stty echo; echo merci; read line", ready="Mot")
    assert host.read_screen("p").password and host.read_screen("p").awaiting_input
    host.write("p", b"secret\r")
    assert host.wait("p", text="merci", timeout_ms=LONG).matched
    assert not host.read_screen("p").awaiting_input
    assert "secret" not in host.read_raw("p").text


def test_a_query_is_answered_with_nobody_looking(each_engine, host, start):
    start(r"stty raw -echo; seq 3000; printf '\033[5;7H\033[6n'; head -c 6 | tr '\033' E")
    assert host.read_raw("p").text.endswith("E[5;7R")


def test_a_resize_reaches_the_program_and_the_screen(each_engine, host, start):
    start("echo ready; read line; stty size", ready="ready")
    assert host.read_screen("p").cols == 80
    host.resize("p", 50, 10)
    assert host.read_screen("p").cols == 50
    with pytest.raises(InvalidInput, match="not 50x100000"):
        host.resize("p", 50, 100_000)
    host.send_keys("p", ["enter"])
    assert host.wait("p", text="10 50", timeout_ms=LONG).matched


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_disk_stops_neither_the_program_nor_its_screen(host, launch, home):
    (home.folder("panes", "p") / "output.0").symlink_to("/dev/full")
    host.spawn([launch("seq 20000; exit 5", rows=2)])
    assert host.wait("p", timeout_ms=LONG).reason == "exited"
    assert (host.processes(["p"])["p"].exit_code, host.read_screen("p").text) == (5, "20000")
    assert home.run_file("pane-host.log").read_text().count("is not being kept") == 1


def test_floods_hold_up_no_other_pane(host, start):
    start("yes", "log", ready="y")
    start(r"""yes "$(printf '\033[Hframe\033[2J')" """, "redraw", ready="frame")
    start("echo ready; cat", ready="ready")
    for word in ("one", "two", "three"):
        host.write("p", f"{word}\r".encode())
        assert host.wait("p", text=f"{word}\n{word}", timeout_ms=LONG).matched
    assert host.read_screen("log").text.startswith("y\ny\n")


def test_waiting_for_text_that_scrolls_away_or_is_drawn_in_pieces(host, start):
    script = r"echo ready; read l; echo needle 42; seq 9000; read l; printf 'wor?d\033[2Dl'; read l"
    cursor = start(script, ready="ready").cursor
    host.send_keys("p", ["enter"])
    assert host.wait("p", regex=r"^needle \d+$", since=cursor, timeout_ms=LONG).reason == "text"
    host.send_keys("p", ["enter"])
    assert host.wait("p", text="world", timeout_ms=LONG).reason == "text"


def test_text_from_before_the_cursor_does_not_count(host, start):
    cursor = start("printf old; read line", ready="old").cursor
    assert host.wait("p", text="old", timeout_ms=0).matched
    waited = host.wait("p", text="old", since=cursor, timeout_ms=50)
    assert (waited.matched, waited.reason) == (False, "timeout")
    host.send_keys("p", ["enter"])
    waited = host.wait("p", text="never", timeout_ms=LONG)
    assert (waited.matched, waited.reason) == (False, "exited")


def test_a_pane_is_idle_only_after_output_past_the_cursor(host, start):
    cursor = start("printf ready; cat", ready="ready").cursor
    assert host.wait("p", idle_ms=1, since=cursor, timeout_ms=50).reason == "timeout"
    host.write("p", b"x")
    assert host.wait("p", idle_ms=LONG, since=cursor, timeout_ms=50).reason == "timeout"
    waited = host.wait("p", idle_ms=100, since=cursor, timeout_ms=LONG)
    assert (waited.matched, waited.reason, waited.cursor) == (True, "idle", cursor + 1)


def test_a_slow_or_broken_regex_is_refused(host, start, monkeypatch):
    monkeypatch.setattr("orchestra.workers.panes.matching.MATCH_SECONDS", 0.05)
    start(f"echo {'a' * 70}!; read line", ready="!")
    with pytest.raises(InvalidInput, match="Simplify it"):
        host.wait("p", regex=r"(a|aa)+$", timeout_ms=LONG)
    with pytest.raises(InvalidInput, match="not a regular expression"):
        host.search(["p"], "(", regex=True)


def test_closing_the_client_ends_its_waits(host, start):
    start("echo ready; read line", ready="ready")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(host.wait, "p", timeout_ms=10 * LONG)
        wait_until(waiting.running)
        host.close()
        with pytest.raises(DaemonError, match="closed"):
            waiting.result()


def test_search_covers_screens_scrollback_and_wrapped_lines(host, start):
    start("echo Error one; seq 5; echo error two", "a", rows=3)
    start("echo 12345678error; read line", "b", ready="error", cols=10)
    assert host.search(["a", "never-ran", "b"], "error") == [
        Hit("a", -5, "Error one"),
        Hit("a", 1, "error two"),
        Hit("b", 0, "12345678er"),
    ]
    assert host.search(["a", "b"], "error", limit=1) == [Hit("a", 1, "error two")]
    assert host.search(["a"], r"^E\w+", regex=True, ignore_case=False) == [Hit("a", -5, "Error one")]


def test_vim_can_be_driven(each_engine, host, start, tmp_path):
    if not shutil.which("vim"):
        pytest.skip("vim is not installed")
    start("vim -u NONE -N -n -i NONE note", ready="note")
    host.send_keys("p", ["i", "a", "c", "left", "b", "escape"])
    assert host.wait("p", regex="^abc$", timeout_ms=LONG).matched
    host.write("p", b":wq\r")
    assert host.wait("p", timeout_ms=LONG).reason == "exited"
    assert (tmp_path / "note").read_text() == "abc\n"


def test_random_bytes_do_not_end_the_host(each_engine, host, start, tmp_path):
    rng = random.Random(0)
    pieces = [b"\x1b[", b"\x1b[?", b"\x1b", b";", "日".encode(), *(bytes([byte]) for byte in range(127))]
    noise = b"".join(rng.choices(pieces, [9, 3, 3, 5, 9, *[1] * 14, 0, *[1] * 112], k=30_000))
    (tmp_path / "noise").write_bytes(noise + rng.randbytes(10_000))
    start(r"stty -echo; cat noise; printf '\033cwell'; sleep 600", ready="well")
    wait_until(lambda: host.read_screen("p").text == "well")
    assert host.look("p")[1]
