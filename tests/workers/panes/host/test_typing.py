import pytest

from orchestra.errors import Conflict, InvalidInput
from orchestra.limits import UNREAD_INPUT_BYTES
from orchestra.workers.panes.ptys import MAX_CANONICAL_LINE


def finish(host):
    assert host.wait("p", timeout_ms=60_000).reason == "exited"


def test_keys_and_pastes_follow_the_modes_that_the_program_set(each_engine, host, start, tmp_path):
    expected = b"\x1bOA\x1b[200~a\rb\x1b[201~"
    start(rf"stty raw -echo; printf '\033[?1;2004hready'; head -c {len(expected)} >typed", ready="ready")
    with pytest.raises(InvalidInput, match="'nope'"):
        host.send_keys("p", ["enter", "nope"])
    host.send_keys("p", ["up"])
    host.paste("p", "a\nb")
    finish(host)
    assert (tmp_path / "typed").read_bytes() == expected


def test_ctrl_c_interrupts(host, start):
    start("echo ready; exec sleep 600", ready="ready")
    host.send_keys("p", ["ctrl+c"])
    finish(host)
    assert host.processes(["p"])["p"].exit_code == 130


def test_input_waits_for_a_slow_program_within_a_bound(host, start, tmp_path):
    data = bytes(range(256)) * (UNREAD_INPUT_BYTES // 256)
    start(f"stty raw -echo; mkfifo go; echo ready; cat go; head -c {len(data)} >typed", ready="ready")
    with pytest.raises(InvalidInput, match="Nothing was sent"):
        host.write("p", data + b"x")
    host.write("p", data)
    with pytest.raises(Conflict, match="Nothing was sent"):
        host.write("p", data[: len(data) // 2])
    (tmp_path / "go").write_text("")
    finish(host)
    assert (tmp_path / "typed").read_bytes() == data


def test_a_line_that_the_terminal_would_cut_is_refused(host, start, tmp_path):
    start("echo ready; cat >typed", ready="ready")
    longest = b"x" * MAX_CANONICAL_LINE
    with pytest.raises(InvalidInput, match="would be cut"):
        host.write("p", b"short\r" + longest + b"x\r")
    host.write("p", longest)
    with pytest.raises(InvalidInput, match="would be cut"):
        host.write("p", b"x")
    host.write("p", b"\r" + longest + b"\r\x04")
    finish(host)
    assert (tmp_path / "typed").read_bytes() == (longest + b"\n") * 2
