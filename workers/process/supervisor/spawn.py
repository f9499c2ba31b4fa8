"""Starting one command, or saying why it cannot start."""

import errno
import fcntl
import os
import subprocess
import termios
from collections.abc import Sequence

from orchestra.errors import OrchestraError
from orchestra.workers.process.supervisor.protocol import Run


class CannotStart(OrchestraError):
    code = "cannot-start"


def spawn(run: Run, descriptors: Sequence[int]) -> subprocess.Popen[bytes]:
    """Start the command as the leader of a new session."""
    if not run.argv or not run.argv[0]:
        raise CannotStart("The command is empty.")
    stdin, stdout, stderr = descriptors
    try:
        return subprocess.Popen(
            run.argv,
            cwd=run.cwd,
            env=run.env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            # This costs a real fork, so only a terminal pays for it. The supervisor has no threads.
            preexec_fn=_take_terminal if run.tty else None,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise CannotStart(f"Cannot start {run.argv[0]!r}: {_cause(run, error)}.") from error


def _take_terminal() -> None:
    fcntl.ioctl(1, termios.TIOCSCTTY, 0)


def _cause(run: Run, error: Exception) -> str:
    if not isinstance(error, OSError):
        return _place_of_nul(run) or str(error)
    if not os.path.isdir(run.cwd):
        return f"the working directory {run.cwd} does not exist"
    if not os.access(run.cwd, os.X_OK):
        return f"the working directory {run.cwd} may not be entered"
    match error.errno:
        case errno.ENOENT | errno.ENOTDIR:
            return _what_is_missing(run)
        case errno.EACCES:
            return "it is not executable"
        case errno.ENOEXEC:
            return "it is not executable (a script needs a #! line)"
        case errno.E2BIG:
            return "its arguments or its environment are too large (pass large values in a file)"
    return error.strerror or str(error)


def _place_of_nul(run: Run) -> str | None:
    places = {"an argument": "".join(run.argv), "the working directory": run.cwd}
    places |= {f"the variable {name!r}": name + value for name, value in run.env.items()}
    return next((f"{place} holds a NUL byte" for place, text in places.items() if "\0" in text), None)


def _what_is_missing(run: Run) -> str:
    program = run.argv[0]
    folders = [""] if "/" in program else os.get_exec_path(run.env)
    if any(os.path.isfile(os.path.join(run.cwd, folder, program)) for folder in folders):
        return "the interpreter that it names was not found (check its #! line, also for a CRLF)"
    return "the program was not found" + ("" if "/" in program else " on the PATH")
