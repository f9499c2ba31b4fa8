import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from orchestra.errors import Conflict, DaemonError, InvalidInput, NotFound
from orchestra.workers.panes import records
from orchestra.workers.panes.client import PaneExited, PaneHost, PaneProcess
from orchestra.workers.process.daemon import PANE_HOST


def test_a_program_gets_its_terminal_folder_and_environment(host, start, tmp_path):
    folder = tmp_path / "dé jà"
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/own").write_text(
        '#!/bin/sh\nstty size; echo "${PWD##*/} $WORD ${ORCHESTRA_HOME-none}"; exit 3'
    )
    (folder / "bin/own").chmod(0o755)
    env = {"PATH": f"bin:{os.environ['PATH']}", "WORD": "hello"}
    process = start("", argv=["own"], cwd=str(folder), env=env, cols=100, rows=30)
    assert host.read_raw("p").text == "30 100\r\ndé jà hello none\r\n"
    assert (process.status, process.activity, process.exit_code, process.cols) == ("exited", "exited", 3, 100)


def test_a_program_inherits_no_ignored_signal_and_no_other_pane(host, start):
    start("echo ready; read line", "other", ready="ready")
    assert psutil.Process(start("echo ready; read line", ready="ready").pid).num_fds() == 3
    assert start("kill -PIPE $$", "piped").exit_code == 128 + 13


def test_a_bad_launch_is_named_and_starts_nothing(host, launch, home, tmp_path):
    (tmp_path / "not a program").write_text("text")
    (tmp_path / "not a program").chmod(0o755)
    for fields, message in [
        ({"cwd": str(tmp_path / "nowhere")}, "nowhere does not exist"),
        ({"argv": ["no-such-program"]}, "'no-such-program' is not on the pane's PATH"),
        ({"argv": ["sh"], "env": {"PATH": "/nowhere"}}, "'sh' is not on the pane's PATH"),
        ({"argv": ["./missing"]}, "'./missing' does not exist"),
        ({"argv": ["./not a program"]}, "Cannot run './not a program'"),
        ({"argv": []}, "needs a program"),
        ({"argv": ["sh", "a\0b"]}, "NUL"),
        ({"env": {"A=B": "c"}}, "'A=B' cannot go in an environment"),
        ({"cols": 0}, "not 0x24"),
        ({"pane_id": "../p"}, "not a pane id"),
        ({"pane_id": "good"}, "named 2 times"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            host.spawn([launch("sleep 600", "good"), launch("true", **fields)])
        assert host.processes(["good"]) == {"good": PaneProcess("good")}
        assert psutil.Process(PANE_HOST.pid(home)).children() == []


def test_a_restart_goes_on_with_the_output_on_a_blank_screen(host, start, launch):
    first = start("echo one; read line", ready="one")
    with pytest.raises(Conflict, match="still running"):
        host.spawn([launch("true")])
    host.end("p")
    second = start("echo two")
    assert second.pid != first.pid
    assert host.read_raw("p").text == "one\r\ntwo\r\n"
    assert host.read_screen("p", scrollback=10).text == "two"


def test_asking_about_panes_starts_no_host(host, home):
    assert host.processes(["p"])["p"].status == "exited"
    for read in (host.read_raw, host.read_screen, host.attach):
        with pytest.raises(NotFound, match="pane p"):
            read("p")
    with pytest.raises(PaneExited):
        host.write("p", b"x")
    host.forget("p")
    assert PANE_HOST.pid(home) is None


def test_many_threads_share_one_client_and_one_host(host, start):
    def work(number):
        start(f"echo I am {number}; read line", f"p{number}", ready="I am")
        return {host.read_screen(f"p{number}").text for _ in range(20)}

    with ThreadPoolExecutor(12) as threads:
        assert list(threads.map(work, range(12))) == [{f"I am {number}"} for number in range(12)]


def test_a_client_of_another_release_is_told_what_to_do(start, home, monkeypatch):
    start("true")
    monkeypatch.setattr(records, "VERSION", 0)
    with PaneHost(home) as old, pytest.raises(DaemonError, match="server stop --all"):
        old.processes(["p"])


@pytest.mark.parametrize(("module", "also"), [("client", {"pyte", "psutil", "asyncio"}), ("host", set())])
def test_imports_stay_light(module, also):
    code = f"import sys, orchestra.workers.panes.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {"sqlalchemy", "mcp", "pydantic", "regex", *also}
