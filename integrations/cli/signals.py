"""What signals do to a command. One that was ignored when it started, as under nohup, stays ignored."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_ENDING = (signal.SIGTERM, signal.SIGHUP)
_MOMENT_SECONDS = 0.05


def leave_on(numbers: Iterable[int] = _ENDING) -> None:
    """Exit 0 on these signals by raising SystemExit, so that leases are released and work is saved."""
    _handle(numbers, lambda *_: sys.exit(0))


def end_as_on_ctrl_c() -> None:
    _handle(_ENDING, signal.default_int_handler)


@contextmanager
def interrupt_deferred() -> Iterator[list[int]]:
    """Record Ctrl-C without raising it. Interrupting a start or stop would leave some workers running."""
    received: list[int] = []
    before = signal.getsignal(signal.SIGINT)
    _handle([signal.SIGINT], lambda number, _: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGINT, before)


def never_drop_an_interrupt() -> None:
    """Python drops what a finaliser raises, and a signal may arrive in one: each import runs some."""
    report = sys.unraisablehook

    def raise_in_a_moment(dropped: "sys.UnraisableHookArgs") -> None:
        if not isinstance(ending := dropped.exc_value, KeyboardInterrupt | SystemExit):
            report(dropped)
            return

        def on_alarm(*_: object) -> None:
            raise ending

        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, _MOMENT_SECONDS)

    sys.unraisablehook = raise_in_a_moment


def _handle(numbers: Iterable[int], handler: Callable[..., None]) -> None:
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
