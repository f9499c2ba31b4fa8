"""Every error that Orchestra raises on purpose. A message names the cause and the fix."""

from collections.abc import Iterable, Sequence


class OrchestraError(Exception):
    """The base of all our errors. `code` is stable, and is what tools report."""

    code = "error"
    # For the CLI: 1 is work that cannot go on, and 2 is bad input.
    exit_code = 1


class InvalidInput(OrchestraError, ValueError):
    code = "invalid-input"
    exit_code = 2


class NotFound(OrchestraError, LookupError):
    code = "not-found"
    exit_code = 2


class Conflict(OrchestraError):
    """The request is well formed, but the present state does not allow it."""

    code = "conflict"
    exit_code = 2


class StaleLease(OrchestraError):
    """The claim is no longer the task's own, so the call changed nothing on it."""

    code = "stale-lease"

    def __init__(self, message: str, task_ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.task_ids = tuple(task_ids)


class Forbidden(OrchestraError):
    code = "forbidden"


class Unauthenticated(Forbidden):
    code = "unauthenticated"


class SandboxUnavailable(OrchestraError):
    code = "sandbox-unavailable"


class StoreError(OrchestraError):
    code = "store"


class StoreUnavailable(StoreError):
    """The database is locked, full or out of reach. A later try may work."""

    code = "store-unavailable"


class DaemonError(OrchestraError):
    """The server or the pane host could not be started or reached."""

    code = "daemon"


class GitError(OrchestraError):
    code = "git"


# Why a step was ended from outside.
TIMEOUT = "timeout"
LEASE_LOST = "lease-lost"
SUPERVISOR_LOST = "supervisor-lost"
INTERRUPTED = "interrupted"


class Stopped(Exception):
    """A step was ended from outside, so it says nothing about the work. Users never see this one."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def from_code(code: str, message: str) -> OrchestraError:
    """Rebuild an error that crossed a socket."""
    kinds = [OrchestraError]
    for kind in kinds:
        if kind.code == code:
            return kind(message)
        kinds.extend(kind.__subclasses__())
    return OrchestraError(message)


def listing(names: Sequence[str], most: int = 10) -> str:
    """Names for a message, which stays short however many there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
