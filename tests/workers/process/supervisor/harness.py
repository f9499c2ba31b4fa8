import fcntl
import os
import sys
from pathlib import Path

import pytest

from support import is_running, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper, setsid or /proc")

# A child, one in a session of its own, and a double-forked daemon.
FAMILY = """
    sleep 600 & echo $! >> pids
    setsid sleep 600 & echo $! >> pids
    (setsid sleep 600 & echo $! >> pids)
    echo $$ >> pids
"""


def run(supervisor, argv, **options):
    output = bytearray()
    ending = supervisor.run(argv, **{"cwd": Path.cwd(), "env": os.environ, "output": output.extend} | options)
    return ending, bytes(output)


def sh(supervisor, script, **options):
    return run(supervisor, ["sh", "-c", script], **options)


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
