"""Starts our programs as forks of a process that has done their imports, which take most of their time.

In /proc such a fork shows the command line and the environment of its forker, and not its own.
"""

import contextlib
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

_STORE = "alembic.command psycopg orchestra.core orchestra.config"
IMPORTS = {
    "orchestra": f"{_STORE} click github rich.console rich.live",
    "orchestra.integrations.server": f"{_STORE} orchestra.integrations.server.app uvicorn",
    "orchestra.workers.panes.host": "orchestra.workers.panes.service orchestra.workers.terminal.pyte_screen",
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

_addresses = {}
_starting = threading.Lock()
_forkers = contextlib.ExitStack()
stop = _forkers.close


def python_module(module):
    """In place of the command `python -m module`."""
    with _starting:
        if module not in _addresses:
            _addresses[module] = _start_forker(module)
    return [sys.executable, "-I", "-S", "-c", _STAND_IN, _addresses[module]]


def _start_forker(module):
    address = f"{_forkers.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/forker"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-P", __file__, module, str(listener.fileno())]
        # With no HOME, it counts as no test's process. It ends when its input does.
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "cwd": "/",
            "env": {"LC_CTYPE": "C.UTF-8"},
        }
        _forkers.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()], **options))
    return address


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


if __name__ == "__main__":
    _, module, descriptor = sys.argv
    gc.disable()
    for name in IMPORTS[module].split():
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    _take_the_place_of(_fork_for_each_caller(socket.socket(fileno=int(descriptor))))
    runpy.run_module(module, run_name="__main__")
