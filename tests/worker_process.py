"""Workers for tests: in this process, on a thread, or as real processes."""

import contextlib
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

from orchestra.options import Spec
from orchestra.queue.worker_registry import this_host
from orchestra.workers import Worker

from support import git, wait_until

_MAIN = """
import os, runpy, signal, socket, sys, threading
from orchestra.store.database import Database

writing, write = threading.Lock(), Database.write

def write_in_turn(*args, **kwargs):
    with writing:
        return write(*args, **kwargs)

def freeze(*_):
    with writing:
        os.kill(os.getpid(), signal.SIGSTOP)

Database.write = write_in_turn
signal.signal(signal.SIGUSR1, freeze)
name = sys.argv.pop(1)
socket.gethostname = lambda: name
runpy.run_module("orchestra", run_name="__main__")
"""


def drain(queue, work=None, **options):
    Worker(queue, work, **{"retry_delay": 0, **options}).run()


@contextlib.contextmanager
def working(queue, work=None, **options):
    """A worker on a thread. The future ends when it leaves."""
    worker = Worker(queue, work, **{"retry_delay": 0, **options})
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.run)
        running.stop = worker.stop
        try:
            yield running
        finally:
            worker.stop()
        running.result()


def add(queue, run, *, after=(), attempts=1, **spec):
    return queue.enqueue(spec=Spec(run=run, **spec), depends_on=after, max_attempts=attempts)


def outcomes(orchestra, task):
    return [attempt.outcome for attempt in orchestra.task(task).history]


def checkout_state(repo):
    """All of the user's checkout that a worker must leave alone."""
    files = {path: path.read_bytes() for path in repo.iterdir() if path.is_file()}
    asked = (["rev-parse", "HEAD"], ["symbolic-ref", "HEAD"], ["status", "--porcelain"], ["stash", "list"])
    return files, [git(repo, *args) for args in asked]


def files_in(repo, commit):
    return set(git(repo, "ls-tree", "-r", "--name-only", commit).split("\n")) - {"README.md"}


def branches(repo):
    return set(git(repo, "branch", "--format=%(refname:short)").split("\n")) - {"main"}


def trees_left(home):
    return list(home.path.glob("attempts/*/*"))


class Gate:
    """Holds a task's shell at a known point."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        place = shlex.quote(str(folder))
        self.script = f"touch {place}/$$; until test -e {place}/open; do sleep 0.1; done"
        # Each claim makes a file named by its number, which its folder's name ends in. Only the first waits.
        numbered = "n=${ORCHESTRA_PAYLOAD_FILE%/*}; n=${n##*-}; touch $n"
        self.first_attempt = f"{numbered}; if test $n = 1; then {self.script}; fi"

    def reached(self, count=1):
        """Wait for that many shells, and return their pids."""
        wait_until(lambda: len(list(self._folder.glob("[0-9]*"))) >= count)
        return [int(path.name) for path in self._folder.glob("[0-9]*")]

    def open(self):
        (self._folder / "open").touch()


class WorkerProcess(subprocess.Popen):
    """`orchestra worker`. `prelude` is Python that runs first, to place a fault at an exact point."""

    def __init__(self, log, *args, host=None, prelude="", **options):
        self._log = log
        command = [
            sys.executable,
            "-P",
            "-c",
            prelude + _MAIN,
            host or this_host(),
            "worker",
            *map(str, args),
        ]
        with log.open("wb") as file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    @property
    def output(self):
        return self._log.read_text()

    def ends(self, code=0):
        assert self.wait(90) == code, self.output
        assert "Traceback" not in self.output, self.output

    def freeze(self):
        """Between transactions. Frozen inside one, it would be killed or cut off instead."""
        self.send_signal(signal.SIGUSR1)
        wait_until(self.is_frozen)

    def is_frozen(self):
        return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
