"""Telling which paths of a tree have changed, from the times at which the kernel last changed each.

This is quicker than git's scan, and stricter. No program can set that time, and it also moves for what git
overlooks: a mode, an empty folder, a pipe, a nested `.git`, or an edit that keeps a file's size and mtime.
"""

import contextlib
import os
import stat
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.locks import opened

ROOT = "."
# The coarsest file systems count in steps of two seconds.
_LONGEST_TICK = 2.1


@dataclass
class Stamps:
    # Each path's ctime.
    times: dict[str, int] = field(default_factory=dict)
    # The inode, mode, owners and attributes of each folder that has entries. An empty one is a submodule's,
    # and is treated as a file, since git does not look into it.
    folders: dict[str, list[object]] = field(default_factory=dict)

    def compare(self, tree: Path) -> tuple[list[str], list[str]]:
        """The topmost paths that are new, changed or gone, and the recorded paths whose stamps are old."""
        changed: set[str] = set()
        with opened(tree.parent) as parent:
            try:
                top = os.open(tree.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            except OSError:
                return [ROOT], []
        try:
            moved = _parents_first(self._moved(top))
        finally:
            os.close(top)
        for path in moved:
            if changed.isdisjoint(above(path)):
                changed.update(self._changes_at(tree, path))
        inside = tuple(f"{path}/" for path in changed if path in self.folders)
        return sorted(changed), moved + [path for path in self.times if inside and path.startswith(inside)]

    def record(self, tree: Path, paths: Iterable[str] | None = None) -> bool:
        """Stamp some paths and their folders anew, or all. False if later changes might go unnoticed."""
        if paths is None:
            paths = _everything(tree)
        newest = 0
        for path in _parents_first({ROOT}.union(*((one, *above(one)) for one in paths))):
            self.times.pop(path, None)
            self.folders.pop(path, None)
            # A folder may have become a symlink, and what that leads to is not the tree's.
            if path != ROOT and next(above(path)) not in self.folders:
                continue
            try:
                status = os.lstat(place := f"{tree}/{path}")
            except FileNotFoundError:
                continue
            self.times[path], newest = status.st_ctime_ns, max(newest, status.st_ctime_ns)
            if stat.S_ISDIR(status.st_mode) and (path == ROOT or os.listdir(place)):
                self.folders[path] = _identity(place, status)
        return _wait_for_tick(tree.parent, newest)

    def _moved(self, top: int) -> Iterator[str]:
        for path, then in self.times.items():
            try:
                if os.lstat(path, dir_fd=top).st_ctime_ns != then:
                    yield path
            except OSError:
                yield path

    def _changes_at(self, tree: Path, path: str) -> list[str]:
        """A folder's time also moves when an entry comes or goes. Those that went have moved themselves."""
        try:
            if self.folders.get(path) != _identity(place := f"{tree}/{path}", os.lstat(place)):
                return [path]
            prefix = "" if path == ROOT else f"{path}/"
            return [entry for name in os.listdir(place) if (entry := prefix + name) not in self.times]
        except OSError:
            return [path]


def above(path: str) -> Iterator[str]:
    """The folders that a path is in, from the nearest to the root."""
    while path != ROOT:
        yield (path := path.rpartition("/")[0] or ROOT)


def topmost(paths: Collection[str]) -> list[str]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(above(path)))


def _everything(tree: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(tree):
        prefix = f"{folder}/"[len(str(tree)) + 1 :]
        yield from (prefix + name for name in (*folders, *files))


def _parents_first(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: (path != ROOT, path))


def _identity(folder: str, status: os.stat_result) -> list[object]:
    attributes = []
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # Not every file system has them.
            attributes = os.listxattr(folder, follow_symlinks=False)
    return [status.st_ino, status.st_mode, status.st_uid, status.st_gid, *attributes]


def _wait_for_tick(folder: Path, newest: int) -> bool:
    """A change within the same tick of the file system's clock would leave a time as it is."""
    deadline = time.monotonic() + _LONGEST_TICK
    while os.stat(folder).st_ctime_ns <= newest:
        os.utime(folder)
        if os.stat(folder).st_ctime_ns > newest:
            break
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True
