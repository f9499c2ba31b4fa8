"""Runs `orchestra` in a fork of a process that has done the imports, which take most of its time."""

import atexit
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache

LIBRARIES = "alembic.command click github psycopg rich.console rich.live orchestra.core orchestra.config"


def run(arguments, cwd=None):
    """As `subprocess.run` with `capture_output` and `text`."""
    request = json.dumps([arguments, os.fspath(cwd or "."), os.getcwd(), dict(os.environ)])
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
        ours, theirs = map(stack.enter_context, socket.socketpair())
        socket.send_fds(_forker(), [b"."], [one.fileno() for one in (theirs, *files)])
        theirs.close()
        ours.sendall(request.encode())
        ours.shutdown(socket.SHUT_WR)
        code = int(ours.recv(100))
        for file in files:
            file.seek(0)
        return subprocess.CompletedProcess(arguments, code, *(file.read() for file in files))


@cache
def _forker():
    ours, theirs = socket.socketpair()
    with theirs:
        # With no HOME, so that it counts as no test's process.
        forker = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, cwd="/", env={})
    atexit.register(forker.wait)
    atexit.register(ours.close)
    return ours


def _await_a_command():
    """Returns in each new process, once it looks as if a test had started it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while (descriptors := socket.recv_fds(requests, 1, 3)[1]) and os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
    if not descriptors:
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=descriptors[0]) as test, test.makefile() as request:
        arguments, cwd, tests_cwd, environment = json.load(request)
        if pid := os.fork():
            test.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *descriptors[1:]]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(os.path.join(tests_cwd, cwd))
    os.environ.update(environment)
    sys.argv = ["orchestra", *arguments]


if __name__ == "__main__":
    gc.disable()
    for library in LIBRARIES.split():
        importlib.import_module(library)
    gc.freeze()
    gc.enable()
    _await_a_command()
    importlib.import_module("orchestra.__main__").main()
