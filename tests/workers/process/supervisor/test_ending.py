"""Which processes end, and when."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from orchestra.workers.process.supervisor import ExitStatus, Supervisor, connection
from orchestra.workers.process.trees import ProcessTree, end_processes

from .harness import FAMILY, is_held, linux_only, living, pids, run, sh
from support import processes_marked, wait_until


@linux_only
def test_what_a_command_leaves_is_ended_and_a_bystander_is_not(supervisor):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        assert sh(supervisor, FAMILY + "echo done") == (ExitStatus(0), b"done\n")
        assert not living(pids(4))
        assert bystander.poll() is None


@linux_only
def test_stop_ends_the_tree_and_this_attempt_only(supervisor, background):
    running = background("trap 'sleep 0.1 && echo tidied; exit 0' TERM" + FAMILY + "kill -STOP $$; wait")
    family = pids(4)
    wait_until(lambda: psutil.Process(family[-1]).status() == psutil.STATUS_STOPPED)
    supervisor.stop("cancelled")
    assert running.result() == (ExitStatus(0, "cancelled"), b"tidied\n")
    assert not living(family)
    assert sh(supervisor, "echo ran") == (ExitStatus(stopped="cancelled"), b"")
    supervisor.finish()
    supervisor.stop("too late")
    supervisor.begin(600)
    assert sh(supervisor, "true")[0] == ExitStatus(0)


def test_a_storm_that_ignores_term_is_killed(supervisor, background, tmp_path):
    running = background("trap '' TERM; while :; do sleep 600 & echo $! >> pids; sleep 0.02; done")
    pids(3)
    supervisor.stop("cancelled")
    assert running.result()[0] == ExitStatus(-9, "cancelled")
    assert [process.pid for process in processes_marked(tmp_path)] == [supervisor.pid]


@linux_only
def test_a_process_that_keeps_changing_its_pid_is_caught(supervisor):
    script = "import os\nfor _ in range(20000):\n    if os.fork(): os._exit(0)\nopen('escaped', 'w')"
    assert run(supervisor, [sys.executable, "-S", "-c", script])[0] == ExitStatus(0)
    assert not psutil.Process(supervisor.pid).children()
    assert not Path("escaped").exists()


def test_a_timeout_ends_a_flood_but_not_the_attempt(supervisor):
    assert run(supervisor, ["yes"], timeout=0.1, output=lambda data: None)[0] == ExitStatus(-15, "timeout")
    assert sh(supervisor, "true")[0] == ExitStatus(0)


@linux_only
def test_kept_children_live_until_the_finish(supervisor):
    # On cue, the service writes more than a pipe holds, and starts a daemon.
    os.mkfifo("cue")
    service = "(read _ < cue; head -c 200000 /dev/zero; (setsid sh -c 'echo $$ >> kept; exec sleep 600' &)) &"
    output = bytearray()
    with open("hold", "w") as hold:
        fcntl.flock(hold, fcntl.LOCK_EX)
        supervisor.begin(600, hold.fileno())
    sh(supervisor, f"{service} env -i sleep 600 & echo $! > kept", keep_children=True, output=output.extend)
    cue = "echo > cue; until test $(wc -l < kept) = 2; do sleep 0.01; done"
    assert sh(supervisor, FAMILY + cue) == (ExitStatus(0), b"")
    assert sh(supervisor, "exec sleep 600", timeout=0, keep_children=True)[0] == ExitStatus(-15, "timeout")
    kept = pids(2, "kept")
    assert (living(kept), living(pids(4)), len(output), is_held("hold")) == (kept, [], 200_000, True)
    supervisor.finish()
    assert (living(kept), is_held("hold")) == ([], False)


@linux_only
def test_a_kept_child_that_never_stops_writing_hangs_nothing(supervisor):
    assert sh(supervisor, "yes &", keep_children=True, output=lambda data: None)[0] == ExitStatus(0)
    assert sh(supervisor, "echo next") == (ExitStatus(0), b"next\n")


def test_a_renewal_moves_the_deadline_and_a_lapse_is_final(supervisor, background):
    supervisor.begin(0.3)
    supervisor.renew(600)
    assert sh(supervisor, "sleep 0.4")[0] == ExitStatus(0)
    running = background("echo $$ > pids; exec sleep 600")
    pids(1)
    supervisor.renew(0.05)
    assert running.result()[0] == ExitStatus(-15, "lease-lost")
    supervisor.renew(600)
    assert sh(supervisor, "true")[0] == ExitStatus(stopped="lease-lost")
    supervisor.begin(600)
    assert sh(supervisor, "true")[0] == ExitStatus(0)


def test_a_failing_callback_ends_the_command(supervisor):
    def fail(data):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        sh(supervisor, "echo $$ > pids; echo; exec sleep 600", output=fail)
    assert not living(pids(1))
    supervisor.begin(600)
    assert sh(supervisor, "echo again") == (ExitStatus(0), b"again\n")


def test_close_from_another_thread_ends_everything(supervisor, background):
    running = background("echo $PPID >> pids; echo $$ >> pids; exec sleep 600")
    both = pids(2)
    supervisor.close()
    assert not living(both)
    assert running.result()[0] == ExitStatus(-15, "interrupted")


def test_without_a_subreaper_sessions_are_followed(monkeypatch):
    script = """if True:
        import runpy
        from orchestra.workers.process.supervisor import loop
        loop._become_subreaper = lambda: False
        runpy.run_module("orchestra.workers.process.supervisor", run_name="__main__")
    """
    monkeypatch.setattr(connection, "python_module", lambda _: [sys.executable, "-c", script])
    with Supervisor(None) as supervisor:
        supervisor.begin(600)
        sh(supervisor, "sleep 600 & echo $! > kept", keep_children=True)
        assert sh(supervisor, "(sleep 600 & echo $! > pids)")[0] == ExitStatus(0)
        assert (living(pids(1)), living(pids(1, "kept"))) == ([], pids(1, "kept"))
        supervisor.finish()
        assert not living(pids(1, "kept"))


@linux_only
def test_ending_a_session_remembers_its_strays_and_reaps_nothing():
    script = "setsid sh -c 'trap \"\" TERM; echo $$ > pids; exec sleep 600' & wait"
    with subprocess.Popen(["sh", "-c", script], start_new_session=True) as leader:
        session, strays = ProcessTree(), pids(1)
        session.add_session(leader.pid)
        assert [process.pid for process in session.processes()] == [leader.pid, *strays]
        assert end_processes(session.processes, 0.1) == []
        assert not living(strays)
        assert leader.wait() == -signal.SIGTERM
