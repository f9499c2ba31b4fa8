"""Paths that a caller gives."""

import os
from pathlib import Path

from orchestra import limits
from orchestra.integrations.tools.call import Call

PATH_BYTES = 4096


def path_of(call: Call, argument: str, given: str | None) -> Path:
    """A relative one starts at the caller's directory, and not at the server's."""
    return call.cwd / os.path.expanduser(limits.check_text(argument, given or "", PATH_BYTES))
