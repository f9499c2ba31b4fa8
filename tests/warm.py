"""Starts our programs as forks of a process that has done their imports, which take most of their time.

In /proc such a fork shows the command line and the environment of its forker, and not its own.

Run as a script, this is such a forker, or else `orchestra` itself with forks for its daemons.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading

from orchestra.workers.process.daemon import PANE_HOST, SERVER

_STORE = "alembic.command psycopg orchestra.core orchestra.config"
_TOOLS = "orchestra.integrations.tools.core.dispatch orchestra.workers.worker.executor"
_SERVING = "orchestra.integrations.server.app orchestra.integrations.mcp.session"
_PANES = "orchestra.workers.panes.service orchestra.workers.panes.terminal.pyte_screen"
IMPORTS = {
    "orchestra": f"{_STORE} {_TOOLS} orchestra.integrations.cli.main github rich.console rich.live",
    "orchestra.integrations.server": f"{_STORE} {_TOOLS} {_SERVING} uvicorn",
    "orchestra.workers.panes.host": _PANES,
}
# Hands the forker all that it was started with, and ends as the fork does.
_STAND_IN = """
import _socket, marshal, posix, sys
forker = _socket.socket(_socket.AF_UNIX)
forker.connect(sys.argv[1])
standard = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
forker.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, standard)])
forker.sendall(marshal.dumps([sys.argv[2:], posix.getcwd(), posix.environ]))
forker.shutdown(_socket.SHUT_WR)
posix._exit(int(forker.recv(100)))
"""

# Names the forkers' folder to a program whose daemons are to be forks. Its own children are not told.
VARIABLE = "WARM_DAEMONS"

_starting = threading.Lock()
_forkers = contextlib.ExitStack()
stop = _forkers.close


def python_module(module):
    """In place of the command `python -m module`."""
    with _starting:
        address = f"{_folder()}/{module}"
        if not os.path.exists(address):
            _start_forker(module, address)
    return _stand_in(address)


def fork_the_daemons(monkeypatch):
    """Those that this process starts, and those that its `orchestra` commands do."""
    for daemon in (SERVER, PANE_HOST):
        python_module(daemon.module)
        monkeypatch.setattr(daemon, "command", _daemon_command(daemon, _folder()))
    monkeypatch.setenv(VARIABLE, _folder())


@functools.cache
def _folder():
    return _forkers.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))


def _stand_in(address):
    return [sys.executable, "-I", "-S", "-c", _STAND_IN, address]


def _daemon_command(daemon, folder):
    return ["/usr/bin/env", f"{VARIABLE}={folder}", *_stand_in(f"{folder}/{daemon.module}")]


def _start_forker(module, address):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-P", __file__, "forker", module, str(listener.fileno())]
        # With no HOME, it counts as no test's process. It ends when its input does.
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "cwd": "/",
            "env": {"LC_CTYPE": "C.UTF-8"},
        }
        _forkers.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()], **options))


def _fork_for_each_caller(listener):
    """Returns in each fork, with its caller."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with listener:
        while 0 not in select.select([0, listener], [], [])[0]:
            caller, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return caller
            caller.close()
    os._exit(0)


def _take_the_place_of(caller):
    with caller, caller.makefile("rb") as request:
        standard = socket.recv_fds(caller, 1, 3)[1]
        sys.argv[1:], cwd, environment = marshal.loads(request.read())
        if pid := os.fork():
            caller.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    os.setsid()
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environb.clear()
    os.environb.update(environment)


def _run(module):
    if folder := os.environ.pop(VARIABLE, None):
        for daemon in (SERVER, PANE_HOST):
            daemon.command = _daemon_command(daemon, folder)
    runpy.run_module(module, run_name="__main__")


def _leave_at_once(codes):
    """Freeing the modules would copy every page that a fork shares, which takes longer than its command."""
    if codes and isinstance(codes[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(codes[0])


def _be_a_forker(module, descriptor):
    codes = []
    # The first to be registered is the last to run.
    atexit.register(_leave_at_once, codes)
    gc.disable()
    for name in IMPORTS[module].split():
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    _take_the_place_of(_fork_for_each_caller(socket.socket(fileno=int(descriptor))))
    try:
        _run(module)
    except SystemExit as ending:
        codes.append(ending.code)
        raise
    codes.append(0)


if __name__ == "__main__":
    if (program := sys.argv.pop(1)) == "forker":
        _be_a_forker(*sys.argv[1:])
    else:
        _run(program)
