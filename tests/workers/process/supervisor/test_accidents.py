"""The runner or the supervisor is killed, frozen or signalled."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from orchestra import locks
from orchestra.workers.process.supervisor import ExitStatus, Supervisor

from .harness import FAMILY, is_held, linux_only, living, pids, sh
from support import is_running, wait_until


def test_a_frozen_supervisor_neither_blocks_renewals_nor_misses_a_lapse(supervisor):
    sh(supervisor, "sleep 600 & echo $! > pids", keep_children=True)
    os.kill(supervisor.pid, signal.SIGSTOP)
    try:
        supervisor.renew(0)
        for _ in range(10_000):
            supervisor.renew(600)
    finally:
        os.kill(supervisor.pid, signal.SIGCONT)
    wait_until(lambda: not living(pids(1)))
    assert sh(supervisor, "true")[0] == ExitStatus(stopped="lease-lost")


@linux_only
@pytest.mark.parametrize("forks", [False, True])
def test_a_killed_runner_leaves_nothing_and_the_hold_lasts_until_then(start_runner, forks):
    os.mkfifo("cue")
    os.mkfifo("release")
    script = "trap 'echo 0 > ending; read _ < cue; exit' TERM" + FAMILY + "wait"
    runner = start_runner(f"""if True:
        import fcntl
        if {forks} and not os.fork():
            open("release").close()
            os._exit(0)
        hold = open("hold", "w")
        fcntl.flock(hold, fcntl.LOCK_EX)
        supervisor.begin(600, hold.fileno())
        run({script!r})
    """)
    family = pids(4)
    runner.kill()
    runner.wait()
    pids(1, "ending")
    assert is_held("hold")
    Path("cue").write_text("\n")
    wait_until(lambda: not is_held("hold"))
    assert not living(family)
    if forks:
        Path("release").write_text("")


@linux_only
def test_a_frozen_runner_loses_its_processes_but_lives(start_runner):
    Path("write.lock").touch()
    runner = start_runner(f"""if True:
        supervisor.begin(600)
        def freeze(data):
            supervisor.renew(0.1)
            os.kill(os.getpid(), signal.SIGSTOP)
        argv = ["sh", "-c", {FAMILY + "echo ready; wait"!r}]
        print(supervisor.run(argv, cwd=".", env=os.environ, output=freeze).stopped)
        supervisor.renew(600)
        print(run("true").stopped)
    """)
    wait_until(lambda: not living(pids(4)) and psutil.Process(runner.pid).status() == psutil.STATUS_STOPPED)
    runner.send_signal(signal.SIGCONT)
    assert runner.stdout.read().split() == ["lease-lost", "lease-lost"]


def test_a_runner_in_the_write_lock_is_killed_only_once_it_is_frozen(start_runner):
    runner = start_runner("""if True:
        locks.try_lock(locks.open_lock("write.lock"))
        supervisor.begin(0)
        print(run("true").stopped, flush=True)
        supervisor.finish()
        os.kill(os.getpid(), signal.SIGSTOP)
    """)
    assert runner.stdout.readline() == "lease-lost\n"
    assert runner.wait() == -signal.SIGKILL
    assert locks.holder_of("write.lock") is None


def test_signals_for_the_runners_terminal_do_not_reach_the_command(start_runner):
    os.mkfifo("cue")
    runner = start_runner("""if True:
        for number in signal.SIGINT, signal.SIGHUP:
            signal.signal(number, lambda *_: None)
        supervisor.begin(600)
        print(*run("echo $PPID > pids; read _ < cue"))
    """)
    os.kill(pids(1)[0], signal.SIGINT)
    os.killpg(runner.pid, signal.SIGINT)
    os.killpg(runner.pid, signal.SIGHUP)
    Path("cue").write_text("\n")
    assert runner.stdout.read() == "0 None None\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command_first", [False, True])
def test_a_signalled_supervisor_reports_an_interruption(supervisor, background, number, command_first):
    running = background("echo $$ > pids; exec sleep 600")
    (command,) = pids(1)
    if command_first:
        os.kill(command, number)
        while psutil.pid_exists(command):
            time.sleep(0.001)
    os.kill(supervisor.pid, number)
    assert running.result()[0].stopped == "interrupted"
    assert not is_running(command)
    assert sh(supervisor, "true")[0] == ExitStatus(stopped="interrupted")
    supervisor.begin(600)
    assert sh(supervisor, "true")[0] == ExitStatus(0)


def test_a_killed_supervisor_is_reported_and_replaced(supervisor, background):
    sh(supervisor, "sleep 600 & echo $! >> pids", keep_children=True)
    running = background("sleep 600 & echo $! >> pids; echo said; echo $$ >> pids; wait")
    family = pids(3)
    wait_until(lambda: psutil.Process(supervisor.pid).status() == psutil.STATUS_SLEEPING)
    os.kill(supervisor.pid, signal.SIGKILL)
    assert running.result() == (ExitStatus(stopped="supervisor-lost"), b"said\n")
    assert not living(family)
    supervisor.renew(600)
    assert sh(supervisor, "true")[0] == ExitStatus(stopped="supervisor-lost")
    supervisor.begin(600)
    supervisor.finish()
    os.kill(supervisor.pid, signal.SIGKILL)
    wait_until(lambda: not is_running(supervisor.pid))
    supervisor.begin(600)
    assert sh(supervisor, "true")[0] == ExitStatus(0)


def test_a_supervisor_outlives_the_thread_that_started_it():
    def start():
        supervisor = Supervisor(None)
        supervisor.begin(600)
        sh(supervisor, "true")
        return supervisor

    with ThreadPoolExecutor() as pool:
        supervisor = pool.submit(start).result()
    with supervisor:
        assert sh(supervisor, "sleep 0.05")[0] == ExitStatus(0)
