"""What a command is given, and what comes back from it."""

import os
from pathlib import Path

import psutil
from guardian.harness import linux_only, run, sh

from orchestra.workers.runner.guardian import Ending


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
def test_the_guardian_loads_no_psutil_while_nothing_is_left(guardian):
    sh(guardian, "true")
    guardian.finish()
    assert "_psutil" not in Path(f"/proc/{guardian.pid}/maps").read_text()
