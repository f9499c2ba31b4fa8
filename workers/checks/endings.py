"""How a command ended, in words."""

import signal

from orchestra.clock import format_duration
from orchestra.workers.runner.guardian.protocol import TIMEOUT, Ending

_NOT_FOUND = 127


def describe_exit(exit_code: int, sandboxed: bool = False) -> str:
    if sandboxed and exit_code == _NOT_FOUND:
        return (
            f"exited with {exit_code}. If the program is outside the system's folders, "
            "the sandbox hides it: name its folder in the setting sandbox.read"
        )
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with {exit_code}"


def describe(ending: Ending, timeout: float | None, sandboxed: bool = False) -> str | None:
    """What went wrong with a command, to follow its name in a sentence."""
    if ending.stopped == TIMEOUT:
        return f"did not finish in {format_duration(timeout or 0)}"
    if ending.stopped:
        return f"was stopped ({ending.stopped})"
    if ending.error or ending.exit_code is None:
        return f"could not start: {ending.error}"
    return describe_exit(ending.exit_code, sandboxed) if ending.exit_code else None
