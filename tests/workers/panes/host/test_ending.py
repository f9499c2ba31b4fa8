import os
import shutil
import signal
import subprocess

import psutil
import pytest

from orchestra.errors import NotFound
from orchestra.workers.panes.client import PaneExited
from orchestra.workers.panes.folder import PaneFolder
from orchestra.workers.process.daemon import PANE_HOST

from support import is_running, wait_until

DEAF = "trap '' HUP TERM;"


def printed_pids(host, pane_id="p"):
    return [int(word) for word in host.read_raw(pane_id).text.split() if word.isdigit()]


def kill_host(home):
    pid = PANE_HOST.pid(home)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid))


def test_the_whole_tree_ends_however_it_resists(host, start):
    start("echo ready; read line", "bystander", ready="ready")
    script = (
        f"{DEAF} sleep 600 & echo $!; setsid sleep 600 & echo $!; (sleep 600 & echo $!); echo ready; wait"
    )
    start(script, ready="ready")
    pids = printed_pids(host)
    assert len(pids) == 3 and all(map(is_running, pids))
    host.end("p", grace=0.1)
    assert not any(map(is_running, pids))
    assert host.processes(["p"])["p"].exit_code == 128 + signal.SIGKILL
    assert host.processes(["bystander"])["bystander"].status == "running"


def test_a_program_has_its_grace_to_save_its_work(host, start):
    save = "trap '' HUP TERM; sleep 0.2 && echo saved; exit 7"
    start(f'trap "{save}" HUP TERM; echo ready; while :; do read line; done', ready="ready")
    host.end("p", grace=60)
    assert "saved" in host.read_screen("p").text
    assert host.processes(["p"])["p"].exit_code == 7


def test_an_interactive_shell_is_hung_up_on(host, start):
    start("PS1=ready exec sh -i", ready="ready")
    host.end("p", grace=60)
    assert host.processes(["p"])["p"].exit_code == 128 + signal.SIGHUP


@pytest.mark.parametrize("ending", ["pane", "restarted pane", "host"])
def test_a_child_that_holds_the_terminal_delays_no_exit_and_is_ended_later(host, start, home, ending):
    assert start("trap '' HUP; sleep 600 & echo $!").exit_code == 0
    [child] = printed_pids(host)
    assert is_running(child)
    if ending == "restarted pane":
        start("echo ready; read line", ready="ready")
    PANE_HOST.stop(home) if ending == "host" else host.end("p")
    assert not is_running(child)


def test_a_daemon_started_in_a_pane_survives_it(host, start, tmp_path):
    start("(setsid sh -c 'echo $$ >pid; exec sleep 600' &); echo ready; read line", ready="ready")
    daemon = psutil.Process(
        int(wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    )
    host.end("p")
    survived = is_running(daemon.pid)
    daemon.kill()
    assert survived


def test_a_reused_pid_is_not_signalled(host, start, home):
    start("true")
    folder = PaneFolder(home, "p")
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        run = folder.run()
        run.processes = [(stranger.pid, psutil.Process(stranger.pid).create_time() - 60)]
        folder.save(run)
        host.end("p", grace=0)
        survived = stranger.poll() is None
        stranger.kill()
    assert survived


def test_panes_can_be_read_ended_and_restarted_after_the_host_is_killed(host, start, home):
    start(r"printf '\033]2;job\007done'; exit 4", "finished")
    deaf = start(f"{DEAF} seq 30; echo 'Sure? [y/n]'; exec sleep 600", ready="Sure", rows=5)
    kill_host(home)

    finished, lost = host.processes(["finished", "p"]).values()
    assert (finished.exit_code, finished.title, host.read_screen("finished").text) == (4, "job", "done")
    assert (lost.status, lost.exit_code, lost.cursor) == ("exited", None, deaf.cursor)
    screen = host.read_screen("p", scrollback=1)
    assert (screen.text, screen.awaiting_input) == ("27\n28\n29\n30\nSure? [y/n]", False)
    assert host.read_raw("p", tail=1).text == "Sure? [y/n]\r\n"
    with pytest.raises(PaneExited):
        host.send_keys("p", ["enter"])

    assert is_running(deaf.pid)
    host.end("p", grace=0)
    assert not is_running(deaf.pid)
    assert PANE_HOST.pid(home) is None
    assert start("echo again").cursor == deaf.cursor + len("again\r\n")


@pytest.mark.parametrize("cause", ["SIGTERM", "deleted home"])
def test_the_host_takes_its_panes_with_it(host, start, home, cause):
    start("setsid sleep 600 & echo $$ $!; echo ready; wait", ready="ready")
    pids = [PANE_HOST.pid(home), *printed_pids(host)]
    os.kill(pids[0], signal.SIGTERM) if cause == "SIGTERM" else shutil.rmtree(home.path)
    wait_until(lambda: not any(map(is_running, pids)))
    assert home.path.exists() == (cause == "SIGTERM")


def test_forgetting_ends_a_pane_and_deletes_its_files(host, start, home):
    process = start("echo ready; read line", ready="ready")
    host.forget("p")
    assert not is_running(process.pid)
    assert list(home.folder("panes").iterdir()) == []
    with pytest.raises(NotFound):
        host.read_raw("p")
