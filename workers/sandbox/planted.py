"""Reading where a task could write. A name there may be a symlink to a secret, or a FIFO that never ends."""

import contextlib
import errno
import os
import stat
from pathlib import Path


def read(folder: Path, name: str, most: int) -> bytes | None:
    """The start of a plain file under a folder that is ours. None if there is no such name."""
    with contextlib.ExitStack() as opened:
        at = os.open(folder, os.O_RDONLY)
        opened.callback(os.close, at)
        try:
            for part in name.split("/"):
                if part == "..":
                    return None
                at = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=at)
                opened.callback(os.close, at)
            if stat.S_ISREG(os.fstat(at).st_mode):
                with open(at, "rb", closefd=False) as file:
                    return file.read(most)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.ENXIO):
                raise
        raise OSError(f"{folder / name} is not a plain file. Write it as one, not as a link or a pipe.")


def remove_pipes(folder: Path) -> None:
    """Git cannot store one, and would wait for ever on one that is named `.gitignore`."""
    for _, _, names, parent in os.fwalk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISFIFO(os.lstat(name, dir_fd=parent).st_mode):
                    os.unlink(name, dir_fd=parent)
