import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestra.home import Home
from orchestra.workers.process.daemon import SERVER, python_module

from support import cli, processes_marked, wait_until

pytestmark = pytest.mark.cold_daemons


@pytest.fixture
def long_home(tmp_path, monkeypatch, home):
    monkeypatch.setenv("ORCHESTRA_HOME", str(tmp_path / ("é" * 100) / ("x" * 200)))
    return Home()


def test_many_racing_callers_start_one_server_in_a_home_of_any_length(long_home, tmp_path, command):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda _: SERVER.connect(long_home).close(), range(12)))
    pid = SERVER.pid(long_home)
    assert [process.pid for process in processes_marked(tmp_path)] == [pid]
    assert json.loads(command("call", "control_status").stdout)["pid"] == pid
    pane = json.loads(command("call", "open_pane", '{"command": "sleep 600"}').stdout)["paneId"]
    before = command("server", "status", "--json")
    after = command("server", "restart", "--json")
    assert (after["pid"] != pid, after["hostPid"]) == (True, before["hostPid"])
    assert (
        json.loads(command("call", "read_pane", json.dumps({"paneId": pane})).stdout)["status"] == "running"
    )
    assert command("server", "stop", "--all", "--json") == {"ok": True, "pid": None, "hostPid": None}
    wait_until(lambda: not processes_marked(tmp_path))


def test_a_second_server_gives_way_to_the_first(home):
    SERVER.connect(home).close()
    pid = SERVER.pid(home)
    second = subprocess.run(python_module("orchestra.integrations.server"), capture_output=True)
    assert (second.stdout, second.stderr, SERVER.pid(home)) == (b"", b"", pid)


def test_another_protocol_is_told_the_fix_and_nonsense_harms_nobody(home, command):
    with SERVER.connect(home) as connection:
        connection.sendall(b"nonsense\n")
        assert connection.recv(1) == b""
    with SERVER.connect(home) as connection, connection.makefile() as lines:
        connection.sendall(b'{"protocol": 0}\n')
        assert "orchestra server restart" in json.loads(lines.readline())["error"]
    assert json.loads(command("call", "control_status").stdout)["pid"] == SERVER.pid(home)


def test_a_command_does_without_a_server_that_is_going_down(home, command):
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind(home.socket_path("server.sock"))
        listener.listen()
        pool.submit(lambda: listener.accept()[0].close())
        assert command("enqueue", "q", "--json")["seq"] == 1


def test_a_server_that_cannot_start_says_why(home):
    (home.folder() / "orchestra.db").write_text("not a database" * 100)
    assert "orchestra.db" in cli("server", "start", expect=1).stderr
    wait_until(lambda: not SERVER.pid(home))
