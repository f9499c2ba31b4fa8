"""Which processes end, and when."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from guardian.harness import FAMILY, is_held, linux_only, living, pids, run, sh

from orchestra.workers.processes import Session, end_processes
from orchestra.workers.runner.guardian import Ending, Guardian, link

from support import processes_marked, wait_until


@linux_only
def test_what_a_command_leaves_is_ended_and_a_bystander_is_not(guardian):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        assert sh(guardian, FAMILY + "echo done") == (Ending(0), b"done\n")
        assert not living(pids(4))
        assert bystander.poll() is None


@linux_only
def test_stop_ends_the_tree_and_this_attempt_only(guardian, background):
    running = background("trap 'sleep 0.1 && echo tidied; exit 0' TERM" + FAMILY + "kill -STOP $$; wait")
    family = pids(4)
    wait_until(lambda: psutil.Process(family[-1]).status() == psutil.STATUS_STOPPED)
    guardian.stop("cancelled")
    assert running.result() == (Ending(0, "cancelled"), b"tidied\n")
    assert not living(family)
    assert sh(guardian, "echo ran") == (Ending(stopped="cancelled"), b"")
    guardian.finish()
    guardian.stop("too late")
    guardian.begin(600)
    assert sh(guardian, "true")[0] == Ending(0)


def test_a_storm_that_ignores_term_is_killed(guardian, background, tmp_path):
    running = background("trap '' TERM; while :; do sleep 600 & echo $! >> pids; sleep 0.02; done")
    pids(3)
    guardian.stop("cancelled")
    assert running.result()[0] == Ending(-9, "cancelled")
    assert [process.pid for process in processes_marked(tmp_path)] == [guardian.pid]


@linux_only
def test_a_process_that_keeps_changing_its_pid_is_caught(guardian):
    script = "import os\nfor _ in range(20000):\n    if os.fork(): os._exit(0)\nopen('escaped', 'w')"
    assert run(guardian, [sys.executable, "-S", "-c", script])[0] == Ending(0)
    assert not psutil.Process(guardian.pid).children()
    assert not Path("escaped").exists()


def test_a_timeout_ends_a_flood_but_not_the_attempt(guardian):
    assert run(guardian, ["yes"], timeout=0.1, output=lambda data: None)[0] == Ending(-15, "timeout")
    assert sh(guardian, "true")[0] == Ending(0)


@linux_only
def test_kept_children_live_until_the_finish(guardian):
    # On cue, the service writes more than a pipe holds, and starts a daemon.
    os.mkfifo("cue")
    service = "(read _ < cue; head -c 200000 /dev/zero; (setsid sh -c 'echo $$ >> kept; exec sleep 600' &)) &"
    output = bytearray()
    with open("hold", "w") as hold:
        fcntl.flock(hold, fcntl.LOCK_EX)
        guardian.begin(600, hold.fileno())
    sh(guardian, f"{service} env -i sleep 600 & echo $! > kept", keep_children=True, output=output.extend)
    cue = "echo > cue; until test $(wc -l < kept) = 2; do sleep 0.01; done"
    assert sh(guardian, FAMILY + cue) == (Ending(0), b"")
    assert sh(guardian, "exec sleep 600", timeout=0, keep_children=True)[0] == Ending(-15, "timeout")
    kept = pids(2, "kept")
    assert (living(kept), living(pids(4)), len(output), is_held("hold")) == (kept, [], 200_000, True)
    guardian.finish()
    assert (living(kept), is_held("hold")) == ([], False)


@linux_only
def test_a_kept_child_that_never_stops_writing_hangs_nothing(guardian):
    assert sh(guardian, "yes &", keep_children=True, output=lambda data: None)[0] == Ending(0)
    assert sh(guardian, "echo next") == (Ending(0), b"next\n")


def test_a_renewal_moves_the_deadline_and_a_lapse_is_final(guardian, background):
    guardian.begin(0.3)
    guardian.renew(600)
    assert sh(guardian, "sleep 0.4")[0] == Ending(0)
    running = background("echo $$ > pids; exec sleep 600")
    pids(1)
    guardian.renew(0.05)
    assert running.result()[0] == Ending(-15, "lease-lost")
    guardian.renew(600)
    assert sh(guardian, "true")[0] == Ending(stopped="lease-lost")
    guardian.begin(600)
    assert sh(guardian, "true")[0] == Ending(0)


def test_a_failing_callback_ends_the_command(guardian):
    def fail(data):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        sh(guardian, "echo $$ > pids; echo; exec sleep 600", output=fail)
    assert not living(pids(1))
    guardian.begin(600)
    assert sh(guardian, "echo again") == (Ending(0), b"again\n")


def test_close_from_another_thread_ends_everything(guardian, background):
    running = background("echo $PPID >> pids; echo $$ >> pids; exec sleep 600")
    both = pids(2)
    guardian.close()
    assert not living(both)
    assert running.result()[0] == Ending(-15, "interrupted")


def test_without_a_subreaper_sessions_are_followed(monkeypatch):
    script = """if True:
        import runpy
        from orchestra.workers.runner.guardian import watch
        watch._ask_to_hear_of_deaths = lambda: False
        runpy.run_module("orchestra.workers.runner.guardian", run_name="__main__")
    """
    monkeypatch.setattr(link, "python_module", lambda _: [sys.executable, "-c", script])
    with Guardian(None) as guardian:
        guardian.begin(600)
        sh(guardian, "sleep 600 & echo $! > kept", keep_children=True)
        assert sh(guardian, "(sleep 600 & echo $! > pids)")[0] == Ending(0)
        assert (living(pids(1)), living(pids(1, "kept"))) == ([], pids(1, "kept"))
        guardian.finish()
        assert not living(pids(1, "kept"))


@linux_only
def test_ending_a_session_remembers_its_strays_and_reaps_nothing():
    script = "setsid sh -c 'trap \"\" HUP; echo $$ > pids; exec sleep 600' & wait"
    with subprocess.Popen(["sh", "-c", script], start_new_session=True) as leader:
        session, strays = Session(leader.pid), pids(1)
        assert [process.pid for process in session.processes()] == [leader.pid, *strays]
        assert end_processes(session.processes, 0.1, signal.SIGHUP) == []
        assert not living(strays)
        assert leader.wait() == -signal.SIGHUP
