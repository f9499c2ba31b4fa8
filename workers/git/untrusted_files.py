"""Files where a task could write. A name there may be a symlink to a secret, or a FIFO that never ends."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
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


def replace(folder: Path, name: str, content: bytes) -> None:
    """Put a private file in the place of whatever has that name, under a folder that is ours."""
    *parents, last = name.split("/")
    with contextlib.ExitStack() as opened:
        at = os.open(folder, os.O_RDONLY)
        opened.callback(os.close, at)
        for part in parents:
            at = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at)
            opened.callback(os.close, at)
        draft = f".{os.urandom(6).hex()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at), "wb") as file:
            file.write(content)
        os.replace(draft, last, src_dir_fd=at, dst_dir_fd=at)


def walk(folder: Path) -> Iterator[tuple[str, os.stat_result, int]]:
    """Each file's path, its status, and a descriptor of the folder that it is in. It follows no symlink."""
    try:
        for parent, _, names, at in os.fwalk(folder) if folder.is_dir() else ():
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    yield f"{parent}/{name}", os.lstat(name, dir_fd=at), at
    except RecursionError as error:
        raise OSError(f"The folders in {folder} are nested too deeply.") from error


def remove_pipes(folder: Path) -> None:
    """Git cannot store one, and would wait for ever on one that is named `.gitignore`."""
    for path, status, parent in walk(folder):
        if stat.S_ISFIFO(status.st_mode):
            os.unlink(os.path.basename(path), dir_fd=parent)


def delete_in(folder: Path, name: str) -> None:
    """Delete a file if it is there. A symlink in the folder's place is an error."""
    with contextlib.suppress(FileNotFoundError):
        at = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.unlink(name, dir_fd=at)
        finally:
            os.close(at)


def delete(path: Path) -> None:
    """Delete a path, read-only folders too. It follows no symlink, and may race another call like it."""
    pending, folders = [os.fspath(path)], []
    while pending:
        name = pending.pop()
        try:
            mode = os.lstat(name).st_mode
            if not stat.S_ISDIR(mode):
                os.unlink(name)
                continue
            if mode & 0o700 != 0o700:
                os.chmod(name, 0o700)
            folders.append(name)
            pending += [f"{name}/{entry}" for entry in os.listdir(name)]
        except FileNotFoundError:
            continue
    for folder in reversed(folders):
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(folder)
