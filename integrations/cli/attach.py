"""`orchestra attach`: a pane in this terminal."""

import contextlib
import os
import re
import select
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

import click

from orchestra.errors import InvalidInput
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, command

# Undoes what a program may have switched on: the alternate screen, mouse, paste and key modes, margins.
_RESET = (
    b"\x1b[?1049l\x1b7\x1b[r\x1b8\x1b[0m\x1b[?25h\x1b[?7h\x1b[?1l\x1b>\x1b[?1000;1002;1003;1004;1006;2004l"
    b"\x1b[>4m\x1b[<99u"
)
_POLL_SECONDS = 0.1


@command()
@click.argument("name", metavar="PANE|TASK")
@click.option("--read-only", is_flag=True, help="Only watch: neither type nor resize.")
@click.option(
    "--detach-key", default="ctrl+]", show_default=True, help="The key that detaches. The pane keeps running."
)
def attach(client: Client, name: str, read_only: bool, detach_key: str) -> None:
    """Watch a pane, or the pane that runs a task, and type into it.

    Typing takes the pane over: agents can only read it until you detach, or for a minute after your last key.

    Example: orchestra attach api --read-only
    """
    from orchestra.integrations.tools.core.identity import identify
    from orchestra.workers.panes.client import PaneExited
    from orchestra.workers.panes.control.takeover import Takeover
    from orchestra.workspace.chart import Chart

    detach = _forms_of(_control_byte(detach_key))
    pane_id = client.call("find_pane", name=name)["paneId"]
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InvalidInput("attach needs a terminal. From a script, use `orchestra pane read`.")
    launcher, caller = client.services.launcher, identify(client.services, client.context)
    if caller.pane_id == pane_id:
        raise InvalidInput("You are inside that pane. Attach to it from another terminal.")
    pane = launcher.database.read(lambda tx: Chart(tx, launcher.site).find(caller, pane_id, closed_too=True))
    takeover = None if read_only else Takeover(launcher, caller, pane)

    def fit() -> None:
        size = os.get_terminal_size()
        with contextlib.suppress(PaneExited):
            if takeover and size.columns and size.lines:
                launcher.host.resize(pane_id, size.columns, size.lines)

    def type_(keys: bytes) -> None:
        with contextlib.suppress(PaneExited):
            if takeover:
                takeover.type(keys)

    fit()
    try:
        with _raw_terminal(), launcher.host.attach(pane_id) as stream:
            detached = _mirror(stream, stream.close, detach, type_, fit)
    finally:
        if takeover:
            takeover.hand_back()
    click.echo(f"\n[{text.plain(pane.label)}: {'detached' if detached else 'exited'}]")


def _mirror(
    output: Iterable[bytes],
    close: Callable[[], None],
    detach: re.Pattern[bytes],
    type_: Callable[[bytes], None],
    fit: Callable[[], None],
) -> bool:
    """Show the pane. Returns True if the person detached, and False if the pane ended."""
    signals: list[int] = []
    for number in (signal.SIGWINCH, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    painter = threading.Thread(target=_paint, args=[output], daemon=True)
    painter.start()
    try:
        while painter.is_alive():
            while signals:
                if signals.pop() != signal.SIGWINCH:
                    return True
                fit()
            if select.select([0], [], [], _POLL_SECONDS)[0]:
                keys, *detached = detach.split(data := os.read(0, 4096))
                type_(keys)
                if detached or not data:
                    return True
        return False
    finally:
        close()
        painter.join(1)


def _paint(output: Iterable[bytes]) -> None:
    # The terminal has gone, which the other thread hears as SIGHUP.
    with contextlib.suppress(OSError):
        for chunk in output:
            while chunk:
                chunk = chunk[os.write(1, chunk) :]


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        _paint([_RESET])
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _forms_of(control: bytes) -> re.Pattern[bytes]:
    """vim and some agents make the terminal send control keys in xterm's or kitty's long form."""
    code = ord(chr(control[0] | 0x40).lower())
    return re.compile(rb"%b|\x1b\[27;5;%d~|\x1b\[%d;5(?::1)?u" % (re.escape(control), code, code))


def _control_byte(name: str) -> bytes:
    key = name.lower().replace("ctrl-", "ctrl+", 1).removeprefix("ctrl+").upper()
    if not name.lower().startswith("ctrl") or len(key) != 1 or not "A" <= key <= "_" or key == "[":
        raise InvalidInput(
            f"{name!r} cannot be the detach key. Give a control key, such as ctrl+] or ctrl+q."
        )
    return bytes([ord(key) & 0x1F])
