"""Moving a checkout's files from one task to the next, so that they are not written and deleted each time.

Each tree has a folder of its own under the home's `checkouts/`, and one symlink that says whose it is: `tree`
in the folder of a run, or `idle-PURPOSE` beside the tree. Taking and releasing rename that link, so after a
kill the tree is still the dead run's, and is deleted with it.

A tree keeps its path only together with its environment, since a venv cannot move. Otherwise it gets a new
one, or tools that store an environment elsewhere under the project's path, as Poetry does, would find theirs.
The exception is a later attempt at the same task, whose agent can resume only where it was.

Only the files are reused. The git folders are made anew for each run.
"""

import contextlib
import hashlib
import logging
import marshal
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestra.errors import GitError
from orchestra.machine import boot_id
from orchestra.workers.git.command import Git
from orchestra.workers.git.diffs import changes
from orchestra.workers.git.kept import Kept
from orchestra.workers.git.repository import Repository
from orchestra.workers.git.stamps import ROOT, Stamps
from orchestra.workers.git.untrusted_files import delete
from orchestra.workers.process.environment import REDIRECTED

log = logging.getLogger("orchestra.git")

FOLDER, TREE = "checkouts", "tree"
_IDLE, _STATE = "idle-", "state"


@dataclass(frozen=True)
class Reuse:
    # The home's `checkouts/`.
    root: Path
    # Globs of the folders that stay.
    keep: Sequence[str] = ()
    # An environment passes only between runs with the same purpose. With none, it does not pass at all.
    purpose: str = ""
    # This run begins without an earlier one.
    is_fresh: bool = False
    # A path that this task's checkout had before, and that it gets again if it is free.
    place: Path | None = None


class Tree:
    """A checkout's files, and what it takes to tell how they differ from the commit that was checked out."""

    def __init__(self, folder: Path, reuse: Reuse | None = None) -> None:
        self.folder, self.path = folder, folder / TREE
        self.kept = Kept(folder, self.path, reuse.keep if reuse else ())
        self._reuse = reuse
        # None where nothing is known, as in a process that takes over after a crash.
        self._stamps: Stamps | None = None
        self._commit = self._settings = ""

    @classmethod
    def of(cls, run_folder: Path) -> Self:
        """The one that a run has. Without reuse, it is in the run's own folder."""
        link = run_folder / TREE
        target = Path(os.path.normpath(run_folder / os.readlink(link))) if link.is_symlink() else link
        is_reused = target.name == TREE and target.parent.parent.name == FOLDER
        return cls(target.parent.resolve() if is_reused else run_folder)

    @classmethod
    def take(cls, run_folder: Path, repository: Repository, sandboxed: bool, reuse: Reuse) -> Self:
        """An idle one, or else a new one. The last one released comes first, so a slot gets its own back."""
        kind = hashlib.sha256(os.fsencode(repository.common_dir)).hexdigest()[:8] + "s" * sandboxed
        link, wanted = run_folder / TREE, _IDLE + reuse.purpose
        folder = reuse.root.parent.resolve() / FOLDER / f"{kind}-{os.urandom(4).hex()}"
        earlier = reuse.place.parents if reuse.place else ()
        place = next((one for one in earlier if one.parent == folder.parent and one.match(f"{kind}-*")), None)
        found = folder.parent.glob(f"{kind}-*/{_IDLE}*")
        best_first = sorted(found, key=lambda one: (one.parent != place, one.name != wanted, -_time(one)))
        idle = next((one for one in best_first if _renamed(one, link)), None)
        has_kept = bool(idle and idle.name == wanted and reuse.purpose and not reuse.is_fresh)
        if place and not (idle and idle.parent == place) and _made(place):
            folder, has_kept = place, False
        elif idle and (has_kept or idle.parent == place):
            folder = idle.parent
        # The link moves first. After a kill, it must not name a path that a later run may be given.
        (draft := run_folder / "tree.draft").symlink_to(os.path.relpath(folder / TREE, run_folder))
        draft.replace(link)
        if idle:
            idle.parent.rename(folder)
        folder.mkdir(exist_ok=True)
        tree = cls(folder.resolve(), reuse)
        delete(folder / REDIRECTED)
        tree._load()
        tree.kept.begin(has_kept)
        return tree

    def check_out(self, git: Git, index: Path, commit: str, settings: str) -> None:
        """Leave exactly a commit's files, with their `index`. `settings` is all that shapes their content."""
        # A power cut can lose a file's content and leave its time.
        settings = hashlib.sha256(os.fsencode(boot_id() + settings)).hexdigest()
        moved = self._move(git, index, commit) if settings == self._settings else None
        stamps, self._stamps = self._stamps, None
        if stamps is None or moved is None:
            stamps = Stamps()
            delete(self.path)
            self.path.mkdir()
            index.unlink(missing_ok=True)
            git.with_settings("checkout.workers=0").run("read-tree", "--reset", "-u", commit)  # On all cores.
        if self._reuse:
            shutil.copy2(index, self.folder / "index")
        if stamps.record(self.path, moved):
            self._stamps, self._commit, self._settings = stamps, commit, settings

    def changed(self) -> list[str] | None:
        """The topmost paths that differ from the commit, less the kept folders. None if any may."""
        if self._stamps is None or ROOT in (found := self._stamps.compare(self.path)[0]):
            return None
        return [path for path in found if path != ".git" and path not in self.kept.folders]

    def is_new(self, path: str) -> bool:
        return self._stamps is not None and path not in self._stamps.times

    def release(self, run_folder: Path, has_secrets: bool, with_environment: bool) -> None:
        """Give it to whichever run comes next. One that could not be proved clean then is deleted."""
        if self._reuse and has_secrets:
            self._sweep()
        if self._reuse and self._stamps:
            state = [
                self._commit,
                self._settings,
                self.kept.folders,
                self._stamps.times,
                self._stamps.folders,
            ]
            (self.folder / _STATE).write_bytes(marshal.dumps(state))
            (run_folder / TREE).rename(self.folder / (_IDLE + self._reuse.purpose * with_environment))
            return
        if self.folder != run_folder:
            delete(self.path)
        delete(run_folder / TREE)
        if self.folder != run_folder:  # Last, since a later run may then be given its path.
            delete(self.folder)

    def _load(self) -> None:
        # It may be new, or a power cut may have damaged it.
        with contextlib.suppress(FileNotFoundError, EOFError, TypeError, ValueError):
            self._commit, self._settings, self.kept.folders, *stamps = marshal.loads(
                (self.folder / _STATE).read_bytes()
            )
            self._stamps = Stamps(*stamps)
        delete(self.folder / _STATE)

    def _sweep(self) -> list[str] | None:
        """Remove all that has changed. Returns the paths that need a new stamp, or None if all do."""
        changed, stale = self._stamps.compare(self.path) if self._stamps else ([ROOT], [])
        if ROOT in changed:
            self._stamps = None
            return None
        self.kept.set_aside(filter(self.is_new, changed))
        for path in changed:
            delete(self.path / path)
        return stale

    def _move(self, git: Git, index: Path, commit: str) -> list[str] | None:
        """Returns the paths that need a new stamp, or None if the files have to be replaced."""
        try:
            if (stale := self._sweep()) is None or self._stamps is None:
                return None
            differing = [change.path for change in changes(git, self._commit, commit)]
            # Git would not convert the files again that new attributes apply to.
            if any(os.path.basename(path) == ".gitattributes" for path in differing):
                return None
            shutil.copy2(self.folder / "index", index)
            if differing:
                git.run("read-tree", "-m", "-u", self._commit, commit)
            swept = set(stale).difference(self._stamps.folders, differing)
            git.feed("checkout-index", "--index", "-z", "--stdin", records=sorted(swept))
        except (GitError, OSError) as error:  # The last commit was pruned, say, or the folder was damaged.
            log.info("The checkout %s is replaced: %s", self.path, error)
            return None
        return [*stale, *differing]


def _renamed(idle: Path, link: Path) -> bool:
    try:
        idle.rename(link)
    except FileNotFoundError:  # Another run was first.
        return False
    return True


def _made(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:  # It is another run's.
        return False
    return True


def _time(path: Path) -> float:
    try:
        return path.lstat().st_ctime
    except FileNotFoundError:
        return 0


def drop_idle(home: Path, before: float) -> Iterator[Path]:
    """Delete the trees that have been idle since before a time, and yield each."""
    for idle in home.glob(f"{FOLDER}/*/{_IDLE}*"):
        if _time(idle) < before:
            with contextlib.suppress(FileNotFoundError):  # A run has just taken it.
                idle.unlink()
                delete(idle.parent)
                yield idle.parent


def drop_orphans(home: Path, before: float) -> Iterator[Path]:
    """Those that lost their link before a time, as when a deletion was cut short."""
    old = [folder for folder in home.glob(f"{FOLDER}/*") if _time(folder) < before]
    runs = (*home.glob("attempts/*/*"), *home.glob("scratch/*")) if old else ()
    in_use = {Tree.of(run).folder.name for run in runs}
    for folder in old:
        if folder.name not in in_use and not any(folder.glob(f"{_IDLE}*")) and _time(folder) < before:
            delete(folder)
            yield folder
