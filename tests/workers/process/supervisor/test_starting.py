"""What a command is given, and what comes back from it."""

import os
from pathlib import Path

import psutil

from orchestra.workers.process.supervisor import ExitStatus

from .harness import linux_only, run, sh


def test_exit_codes_and_signals(supervisor):
    assert sh(supervisor, "echo out; echo err >&2; exit 3") == (ExitStatus(3), b"out\nerr\n")
    assert sh(supervisor, "kill -KILL $$")[0] == ExitStatus(-9)
    assert sh(supervisor, "kill -TERM 0")[0] == ExitStatus(-15)


def test_any_bytes_arrive_whole_with_errors_apart(supervisor, tmp_path):
    data, errors = os.urandom(1_000_000), bytearray()
    (tmp_path / "in").write_bytes(data)
    result = sh(supervisor, "cat; echo err >&2", stdin=tmp_path / "in", errors=errors.extend)
    assert (*result, errors) == (ExitStatus(0), data, b"err\n")
    assert run(supervisor, ["cat"]) == (ExitStatus(0), b"")


def test_the_program_is_found_by_the_commands_own_path_and_directory(supervisor, tmp_path):
    program = tmp_path / "work" / "bin" / "greet"
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "${#A}" "$HOME"')
    program.chmod(0o755)
    env = {"PATH": "bin"} | dict.fromkeys("ABCDE", "x" * 100_000)
    for name in ("greet", "bin/greet"):
        assert run(supervisor, [name], cwd=Path("work"), env=env) == (ExitStatus(0), b"100000 \n")


def test_a_command_that_cannot_start_says_why(supervisor):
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
        ending, _ = run(supervisor, argv, **options)
        assert ending[:2] == (None, None)
        assert cause in ending.error
    assert run(supervisor, ["true"])[0] == ExitStatus(0)


def test_a_terminal_controls_the_command_and_loses_no_output(supervisor):
    ending, output = sh(supervisor, "test -t 1 && stty size > /dev/tty; seq 20000", tty=True)
    assert ending == ExitStatus(0)
    assert output.split() == [b"40", b"120", *(b"%d" % number for number in range(1, 20001))]
    assert sh(supervisor, "echo > /dev/tty")[0].exit_code != 0


@linux_only
def test_commands_inherit_no_signal_settings_and_no_descriptors(start_runner):
    runner = start_runner("""if True:
        supervisor.close()
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
        supervisor.begin(600, hold=os.open(".", os.O_RDONLY))
        for argv in ["grep", "^Sig[IB]", "/proc/self/status"], ["ls", "/proc/self/fd"]:
            supervisor.run(argv, cwd=".", env=os.environ, output=sys.stdout.buffer.write)
    """)
    _, blocked, _, ignored, *descriptors = runner.stdout.read().split()
    assert (int(blocked, 16), int(ignored, 16) & 0x7FFFFFFF) == (0, 0)
    assert descriptors == ["0", "1", "2", "3"]  # The last is the listing's own.


def test_attempts_leak_no_descriptors(supervisor):
    def attempt():
        with open("hold", "w") as hold:
            supervisor.begin(600, hold.fileno())
        sh(supervisor, "true", tty=True, errors=print)
        run(supervisor, ["absent"])
        run(supervisor, ["true"], stdin=Path("absent"))
        supervisor.finish()
        return psutil.Process().num_fds(), psutil.Process(supervisor.pid).num_fds()

    assert attempt() == attempt()


@linux_only
def test_the_supervisor_loads_no_psutil_while_nothing_is_left(supervisor):
    sh(supervisor, "true")
    supervisor.finish()
    assert "_psutil" not in Path(f"/proc/{supervisor.pid}/maps").read_text()
