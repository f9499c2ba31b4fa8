"""What a setup made and a later task need not make again: the `keep` folders, and a copy of its other files.

The folders stay as the last task left them. The copy is taken right after the setup, so no task changed it.
"""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from orchestra import limits
from orchestra.workers.git import copying, untrusted_files
from orchestra.workers.git.command import Git
from orchestra.workers.git.stamps import above
from orchestra.workers.git.untrusted_files import delete


class Kept:
    def __init__(self, folder: Path, tree: Path, globs: Sequence[str]) -> None:
        self._tree, self._globs = tree, globs
        # The kept folders wait here, each in a folder of its own, while the tree is cleaned.
        self._aside = folder / "kept"
        self._copy, self._record = folder / "setup", folder / "setup.json"
        self._is_wanted = True
        # Those that a setup made, or that were put back.
        self.folders: set[str] = set()

    def begin(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        if not is_wanted:
            self.forget_setup()
            delete(self._aside)

    def set_aside(self, new: Iterable[str]) -> None:
        for path in self._among(new) if self._is_wanted else ():
            holder = self._aside / os.urandom(4).hex()
            holder.mkdir(parents=True)
            (holder / "path").write_bytes(os.fsencode(path))
            with contextlib.suppress(PermissionError):  # Moving a folder needs leave to write to it.
                (self._tree / path).rename(holder / "folder")

    def put_back(self, git: Git) -> None:
        """Not where the commit now has something of its own. What no setup made must be ignored by git."""
        holders = {
            os.fsdecode(holder.with_name("path").read_bytes()): holder
            for holder in self._aside.glob("*/folder")
        }
        free = {path for path in holders if self._is_free(path)}
        if unknown := "".join(f"./{path}/\0" for path in free - self.folders):
            asking = git.with_variables(GIT_LITERAL_PATHSPECS="0")
            ignored = asking.records("check-ignore", "-z", "--stdin", stdin=unknown, ok=(0, 1))
            self.folders.update(map(os.path.normpath, ignored))
        self.folders &= free
        for path in self.folders:
            (self._tree / path).parent.mkdir(parents=True, exist_ok=True)
            holders[path].rename(self._tree / path)
        delete(self._aside)
        self._is_wanted = True

    def notice(self, new: Iterable[str]) -> None:
        """Find those that a setup has made."""
        self.folders = {path for path in self.folders if copying.is_folder(self._tree / path)}
        self.folders.update(self._among(new))

    def drop(self) -> None:
        while self.folders:
            path = self.folders.pop()
            if all(copying.is_folder(self._tree / folder) for folder in above(path)):
                delete(self._tree / path)

    def remember_setup(self, inputs: str, new: Iterable[str], copied: Collection[str]) -> bool:
        """Copy the new files that are neither kept nor `copied`. False if they are too many for that."""
        left_out = {*self.folders, *copied}
        around = {folder for path in left_out for folder in above(path)}

        def own(path: str) -> list[str]:
            if path in around and copying.is_folder(self._tree / path):
                return [one for entry in self._entries(path) for one in own(entry)]
            return [] if path in left_out else [path]

        paths = [one for path in new for one in own(path)]
        sizes = (size for path in paths for size in _sizes(self._tree / path))
        first = list(itertools.islice(sizes, limits.COMMITTED_NEW_FILES + 1))
        if len(first) > limits.COMMITTED_NEW_FILES or sum(first) > limits.COMMITTED_FILE_BYTES:
            return False
        try:
            _copy(self._tree, self._copy, paths)
        except OSError:  # Such as a socket.
            return False
        self._record.write_text(json.dumps([inputs, sorted(self.folders), paths]))
        return True

    def restore_setup(self, inputs: str) -> bool:
        """Put back what a setup with these inputs made. False if it has to run."""
        try:
            known, folders, paths = json.loads(self._record.read_bytes())
        except (FileNotFoundError, ValueError):
            return False
        if known != inputs or not (all(map(self._is_free, paths)) and self.folders.issuperset(folders)):
            return False
        if not all(os.path.lexists(self._copy / path) for path in paths):
            return False
        _copy(self._copy, self._tree, paths)
        return True

    def forget_setup(self) -> None:
        delete(self._record)
        delete(self._copy)

    def _is_free(self, path: str) -> bool:
        """Whether nothing is at a path, and nothing but folders on the way to it."""
        way = (self._tree / folder for folder in above(path))
        is_open = all(copying.is_folder(one) or not os.path.lexists(one) for one in way)
        return is_open and not os.path.lexists(self._tree / path)

    def _among(self, new: Iterable[str]) -> Iterator[str]:
        """The kept folders that are, or lie in, some untracked paths."""
        for path in new if self._globs else ():
            if not copying.is_folder(self._tree / path) or os.path.basename(path).lower() == ".git":
                continue
            if any(copying.names(glob, path) for glob in self._globs):
                yield path
            elif any(copying.leads_through(glob, path) for glob in self._globs):
                yield from self._among(self._entries(path))

    def _entries(self, folder: str) -> list[str]:
        try:
            return [f"{folder}/{name}" for name in os.listdir(self._tree / folder)]
        except PermissionError:
            return []


def _copy(source: Path, target: Path, paths: Iterable[str]) -> None:
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        if copying.is_folder(source / path):
            shutil.copytree(source / path, target / path, symlinks=True)
        else:
            shutil.copy2(source / path, target / path, follow_symlinks=False)


def _sizes(path: Path) -> Iterator[int]:
    if copying.is_folder(path):
        yield from (status.st_size for _, status, _ in untrusted_files.walk(path))
    else:
        yield path.lstat().st_size
