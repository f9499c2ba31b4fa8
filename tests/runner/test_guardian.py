import fcntl
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from orchestra import locks
from orchestra.workers.processes import Session, end_processes
from orchestra.workers.runner.guardian import Ending, Guardian, link

from support import is_running, processes_marked, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper, setsid or /proc")

# A child, one in a session of its own, and a double-forked daemon.
FAMILY = """
    sleep 600 & echo $! >> pids
    setsid sleep 600 & echo $! >> pids
    (setsid sleep 600 & echo $! >> pids)
    echo $$ >> pids
"""

RUNNER = """
import os, pathlib, signal, sys
from orchestra import locks
from orchestra.workers.runner.guardian import Guardian

def run(script):
    return guardian.run(["sh", "-c", script], cwd=".", env=os.environ, output=lambda data: None)

with Guardian(pathlib.Path("write.lock")) as guardian:
    exec(sys.argv[1])
"""


@pytest.fixture
def guardian():
    with Guardian(None) as guardian:
        guardian.begin(600)
        yield guardian


@pytest.fixture
def background(guardian):
    with ThreadPoolExecutor() as pool:
        yield lambda script, **options: pool.submit(sh, guardian, script, **options)
        guardian.close()


@pytest.fixture
def start_runner():
    runners = []

    def start(code):
        argv = [sys.executable, "-c", RUNNER, code]
        runners.append(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True))
        return runners[-1]

    yield start
    for runner in runners:
        with runner:
            runner.kill()


def run(guardian, argv, **options):
    output = bytearray()
    ending = guardian.run(argv, **{"cwd": Path.cwd(), "env": os.environ, "output": output.extend} | options)
    return ending, bytes(output)


def sh(guardian, script, **options):
    return run(guardian, ["sh", "-c", script], **options)


def pids(count, name="pids"):
    wait_until(lambda: Path(name).exists() and Path(name).read_text().count("\n") >= count)
    return [int(line) for line in Path(name).read_text().split()]


def living(pids):
    return [pid for pid in pids if is_running(pid)]


def is_held(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_exit_codes_and_signals(guardian):
    assert sh(guardian, "echo out; echo err >&2; exit 3") == (Ending(3), b"out\nerr\n")
    assert sh(guardian, "kill -KILL $$")[0] == Ending(-9)
    assert sh(guardian, "kill -TERM 0")[0] == Ending(-15)


def test_any_bytes_arrive_whole_with_errors_apart(guardian, tmp_path):
    data, errors = os.urandom(1_000_000), bytearray()
    (tmp_path / "in").write_bytes(data)
    result = sh(guardian, "cat; echo err >&2", stdin=tmp_path / "in", errors=errors.extend)
    assert (*result, errors) == (Ending(0), data, b"err\n")
    assert run(guardian, ["cat"]) == (Ending(0), b"")


def test_the_program_is_found_by_the_commands_own_path_and_directory(guardian, tmp_path):
    program = tmp_path / "work" / "bin" / "greet"
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "${#A}" "$HOME"')
    program.chmod(0o755)
    env = {"PATH": "bin"} | dict.fromkeys("ABCDE", "x" * 100_000)
    for name in ("greet", "bin/greet"):
        assert run(guardian, [name], cwd=Path("work"), env=env) == (Ending(0), b"100000 \n")


def test_a_command_that_cannot_start_says_why(guardian):
    for name, text, mode in [("plain", "", 0o644), ("bare", "true", 0o755), ("crlf", "#!/bin/sh\r\n", 0o755)]:
        Path(name).write_text(text)
        Path(name).chmod(mode)
    for argv, options, cause in [
        ([], {}, "empty"),
        (["absent"], {}, "not found on the PATH"),
        (["./plain"], {}, "not executable"),
        (["./bare"], {}, "needs a #! line"),
        (["./crlf"], {}, "interpreter"),
        (["true"], {"cwd": Path("nowhere")}, "nowhere does not exist"),
        (["true"], {"stdin": Path("no-input")}, "no-input"),
        (["true"], {"env": os.environ | {"BIG": "x" * 3_000_000}}, "too large"),
        (["true"], {"env": {"BAD": "\0"}}, "'BAD' holds a NUL"),
        (["true", "\0"], {"tty": True}, "argument holds a NUL"),
    ]:
        ending, _ = run(guardian, argv, **options)
        assert ending[:2] == (None, None)
        assert cause in ending.error
    assert run(guardian, ["true"])[0] == Ending(0)


def test_a_terminal_controls_the_command_and_loses_no_output(guardian):
    ending, output = sh(guardian, "test -t 1 && stty size > /dev/tty; seq 20000", tty=True)
    assert ending == Ending(0)
    assert output.split() == [b"40", b"120", *(b"%d" % number for number in range(1, 20001))]
    assert sh(guardian, "echo > /dev/tty")[0].exit_code != 0


@linux_only
def test_commands_inherit_no_signal_settings_and_no_descriptors(start_runner):
    runner = start_runner("""if True:
        guardian.close()
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
        guardian.begin(600, hold=os.open(".", os.O_RDONLY))
        for argv in ["grep", "^Sig[IB]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
            guardian.run(argv, cwd=".", env=os.environ, output=sys.stdout.buffer.write)
    """)
    _, blocked, _, ignored, *descriptors = runner.stdout.read().split()
    assert (int(blocked, 16), int(ignored, 16) & 0x7FFFFFFF) == (0, 0)
    assert descriptors == ["0", "1", "2", "3"]  # The last is the listing's own.


def test_attempts_leak_no_descriptors(guardian):
    def attempt():
        with open("hold", "w") as hold:
            guardian.begin(600, hold.fileno())
        sh(guardian, "true", tty=True, errors=print)
        run(guardian, ["absent"])
        run(guardian, ["true"], stdin=Path("absent"))
        guardian.finish()
        return psutil.Process().num_fds(), psutil.Process(guardian.pid).num_fds()

    assert attempt() == attempt()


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


def test_a_frozen_guardian_neither_blocks_renewals_nor_misses_a_lapse(guardian):
    sh(guardian, "sleep 600 & echo $! > pids", keep_children=True)
    os.kill(guardian.pid, signal.SIGSTOP)
    try:
        guardian.renew(0)
        for _ in range(10_000):
            guardian.renew(600)
    finally:
        os.kill(guardian.pid, signal.SIGCONT)
    wait_until(lambda: not living(pids(1)))
    assert sh(guardian, "true")[0] == Ending(stopped="lease-lost")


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
        guardian.begin(600, hold.fileno())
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
        guardian.begin(600)
        def freeze(data):
            guardian.renew(0.1)
            os.kill(os.getpid(), signal.SIGSTOP)
        argv = ["sh", "-c", {FAMILY + "echo ready; wait"!r}]
        print(guardian.run(argv, cwd=".", env=os.environ, output=freeze).stopped)
        guardian.renew(600)
        print(run("true").stopped)
    """)
    wait_until(lambda: not living(pids(4)) and psutil.Process(runner.pid).status() == psutil.STATUS_STOPPED)
    runner.send_signal(signal.SIGCONT)
    assert runner.stdout.read().split() == ["lease-lost", "lease-lost"]


def test_a_runner_in_the_write_lock_is_killed_only_once_it_is_frozen(start_runner):
    runner = start_runner("""if True:
        locks.try_lock(locks.open_lock("write.lock"))
        guardian.begin(0)
        print(run("true").stopped, flush=True)
        guardian.finish()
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
        guardian.begin(600)
        print(*run("echo $PPID > pids; read _ < cue"))
    """)
    os.kill(pids(1)[0], signal.SIGINT)
    os.killpg(runner.pid, signal.SIGINT)
    os.killpg(runner.pid, signal.SIGHUP)
    Path("cue").write_text("\n")
    assert runner.stdout.read() == "0 None None\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command_first", [False, True])
def test_a_signalled_guardian_reports_an_interruption(guardian, background, number, command_first):
    running = background("echo $$ > pids; exec sleep 600")
    (command,) = pids(1)
    if command_first:
        os.kill(command, number)
        while psutil.pid_exists(command):
            time.sleep(0.001)
    os.kill(guardian.pid, number)
    assert running.result()[0].stopped == "interrupted"
    assert not is_running(command)
    assert sh(guardian, "true")[0] == Ending(stopped="interrupted")
    guardian.begin(600)
    assert sh(guardian, "true")[0] == Ending(0)


def test_a_killed_guardian_is_reported_and_replaced(guardian, background):
    sh(guardian, "sleep 600 & echo $! >> pids", keep_children=True)
    running = background("sleep 600 & echo $! >> pids; echo said; echo $$ >> pids; wait")
    family = pids(3)
    wait_until(lambda: psutil.Process(guardian.pid).status() == psutil.STATUS_SLEEPING)
    os.kill(guardian.pid, signal.SIGKILL)
    assert running.result() == (Ending(stopped="guardian-lost"), b"said\n")
    assert not living(family)
    guardian.renew(600)
    assert sh(guardian, "true")[0] == Ending(stopped="guardian-lost")
    guardian.begin(600)
    guardian.finish()
    os.kill(guardian.pid, signal.SIGKILL)
    wait_until(lambda: not is_running(guardian.pid))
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


def test_a_guardian_outlives_the_thread_that_started_it():
    def start():
        guardian = Guardian(None)
        guardian.begin(600)
        sh(guardian, "true")
        return guardian

    with ThreadPoolExecutor() as pool:
        guardian = pool.submit(start).result()
    with guardian:
        assert sh(guardian, "sleep 0.05")[0] == Ending(0)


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
def test_the_guardian_loads_no_psutil_while_nothing_is_left(guardian):
    sh(guardian, "true")
    guardian.finish()
    assert "_psutil" not in Path(f"/proc/{guardian.pid}/maps").read_text()


@linux_only
def test_ending_a_session_remembers_its_strays_and_reaps_nothing():
    script = "setsid sh -c 'trap \"\" HUP; echo $$ > pids; exec sleep 600' & wait"
    with subprocess.Popen(["sh", "-c", script], start_new_session=True) as leader:
        session, strays = Session(leader.pid), pids(1)
        assert [process.pid for process in session.processes()] == [leader.pid, *strays]
        assert end_processes(session.processes, 0.1, signal.SIGHUP) == []
        assert not living(strays)
        assert leader.wait() == -signal.SIGHUP
