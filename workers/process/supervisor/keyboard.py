"""Forwarding keys from a worker's pane to a task's terminal, so that a person can type to the task."""

import contextlib
import os
import select
import termios
import threading
import tty
from collections.abc import Iterator

_POLL_MS = 200
# A pane has one keyboard. With several slots, the first task to ask has it.
_keyboard = threading.Lock()


@contextlib.contextmanager
def forward_keyboard(terminal: int) -> Iterator[None]:
    """Does nothing outside a pane: in a person's own terminal, Ctrl-C must still stop the worker."""
    if not ("ORCHESTRA_PANE_ID" in os.environ and os.isatty(0) and _keyboard.acquire(blocking=False)):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_pass_keys, args=[os.dup(terminal), done], daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        _keyboard.release()


def _pass_keys(terminal: int, done: threading.Event) -> None:
    # Either terminal may close at any moment, and then there is nothing to pass.
    with contextlib.suppress(OSError, termios.error), contextlib.ExitStack() as undo:
        undo.callback(os.close, terminal)
        undo.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        tty.setraw(0, termios.TCSANOW)
        poller, keys = select.poll(), b""
        poller.register(0, select.POLLIN)
        while not done.is_set():
            termios.tcsetwinsize(terminal, termios.tcgetwinsize(0))
            if not keys and poller.poll(_POLL_MS) and not (keys := os.read(0, 4096)):
                return
            try:
                keys = keys[os.write(terminal, keys) :]
            except BlockingIOError:
                done.wait(_POLL_MS / 1000)
