"""A process that the selftest starts. Only these are ever killed or frozen."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from importlib import import_module

import psutil

from orchestra.integrations.cli.main import cli
from orchestra.integrations.selftest.scratch import Scratch
from orchestra.workers.worker.worker import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1
# Children are forked, so that a fault costs no imports. The parent has no thread or open database meanwhile.
_FORKING = multiprocessing.get_context("fork")
for _module in ("workers.worker.executor", "workers.worker.work.agent", "integrations.tools.core.dispatch"):
    import_module(f"orchestra.{_module}")


class Child:
    def __init__(self, scratch: Scratch, role: str, work: Callable[[], None]) -> None:
        self.role = role
        ours, theirs = os.pipe()
        self._process = _FORKING.Process(
            name=__name__, target=_child_main, args=[scratch, work, os.getpid(), theirs]
        )
        # A signal that came before the child has dropped our handlers would look like a crash.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._process.start()
            os.close(theirs)
            # Wait until it is set to die with us. If it were frozen before that, it would outlive us.
            os.read(ours, 1)
        finally:
            os.close(ours)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    @classmethod
    def of_command(cls, scratch: Scratch, *arguments: str, role: str | None = None) -> "Child":
        """Run `orchestra ARGUMENTS`."""
        return cls(scratch, role or arguments[0], lambda: cli(arguments, prog_name="orchestra"))

    @property
    def pid(self) -> int:
        assert self._process.pid
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    @property
    def is_frozen(self) -> bool:
        return self.exit_code is None and psutil.Process(self.pid).status() == psutil.STATUS_STOPPED

    def send(self, number: int) -> bool:
        """False if it has ended. Until we reap it, no other process can have its pid."""
        if is_alive := self.exit_code is None:
            os.kill(self.pid, number)
        return is_alive

    def wait(self, seconds: float | None = None) -> bool:
        self._process.join(seconds)
        return self.exit_code is not None

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.wait()


def kill_all() -> None:
    """Kill every child, including one whose start was interrupted before its caller got it."""
    for process in _FORKING.active_children():
        if process.name == __name__:
            process.kill()
            process.join()


def _child_main(scratch: Scratch, work: Callable[[], None], parent: int, starting: int) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    # Out of Ctrl-C's reach. The kernel also wakes a frozen group whose parent dies.
    os.setpgid(0, 0)
    if sys.platform == "linux":  # This ends even one that freezes just after its parent has died.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.close(starting)
    with scratch.log.open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    scratch.enter()
    threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    work()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)
