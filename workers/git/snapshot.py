"""Reads a checkout's files into git through our own index, so that nothing in the checkout changes.

Files that `copy` and `setup` made are recorded before the work begins, so that they can be left out.
"""

import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestra.workers.git.command import Git
from orchestra.workers.git.diffs import GITLINK, changes

# Git tries every pattern on every file, so a folder with more setup files than this gets a single one.
MAX_PATTERNS_IN_FOLDER = 500


@dataclass(frozen=True)
class SetupFiles:
    """What `copy` and `setup` left in a checkout. It is not part of the task's work."""

    # What is never work: ignored files, copied files, and nested repositories, which end in a slash.
    # They are listed one by one, since the command may add work of its own beside them.
    untracked: list[str] = field(default_factory=list)
    # The other new files, each with its entry. One that the command edits becomes its work.
    created: dict[str, str] = field(default_factory=dict)
    # Each tracked path that they changed, with the entry that they left.
    edited: dict[str, str] = field(default_factory=dict)
    # Ignore patterns for the untracked files that the repository does not ignore already.
    patterns: str = ""

    def __bool__(self) -> bool:
        return bool(self.untracked or self.created or self.edited)

    def holds(self, path: str) -> bool:
        """Whether a path is one of the untracked setup files."""
        return path in self._files or f"{path}/".startswith(self._repositories)

    @cached_property
    def _files(self) -> frozenset[str]:
        return frozenset(self.untracked)

    @cached_property
    def _repositories(self) -> tuple[str, ...]:
        return tuple(path for path in self.untracked if path.endswith("/"))


def ignore_patterns(git: Git, untracked: Iterable[str], visible: Container[str] = ()) -> str:
    """An ignore file that hides these paths. The `visible` are hidden only with a whole folder."""
    paths = list(untracked)
    if len(paths) > MAX_PATTERNS_IN_FOLDER:
        whole = set(git.records("ls-files", "-z", "--others", "--directory", "--exclude-standard"))
        tops = [next((top for top in _folders(path) if top in whole), path) for path in paths]
        sizes = Counter(tops)
        chosen = zip(tops, paths, strict=True)
        paths = sorted({top if sizes[top] > MAX_PATTERNS_IN_FOLDER else path for top, path in chosen})
    return as_patterns(path for path in paths if path not in visible)


def as_patterns(paths: Iterable[str]) -> str:
    # An ignore file has no way to spell a line break.
    return "".join(
        "/" + re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)) + "\n" for path in paths
    )


def _folders(path: str) -> list[str]:
    return [path[: slash.end()] for slash in re.finditer("/", path)]


# An index of the files that setup created, so that git finds the edited ones without reading them all.
_SETUP_INDEX = "setup.index"


@dataclass(frozen=True)
class Snapshot:
    tree: str
    gitlinks: list[str]
    omitted: list[str]  # Nested repositories, unreadable folders, and names that git refuses to store.


def take(git: Git, folder: Path, setup_files: SetupFiles) -> Snapshot:
    """The tracked files, and the untracked ones that are neither ignored nor made by setup."""
    untouched = set(setup_files.created)
    if untouched:
        setup = git.with_variables(GIT_INDEX_FILE=str(folder / _SETUP_INDEX))
        untouched.difference_update(setup.records("diff-files", "-z", "--name-only"))
    with git.scratch_index() as git:
        gitlinks = _stage_tracked(git, folder)
        new = [path for path in git.untracked() if not (setup_files.holds(path) or path in untouched)]
        files = [path for path in new if not path.endswith("/")]
        git.feed("update-index", "--add", "--remove", "--replace", "-z", "--stdin", records=files)
        if files:  # It skips a name such as `git~1` and still succeeds.
            new = sorted(set(new).difference(git.records("ls-files", "-z")))
        return Snapshot(
            git.line("write-tree"),
            [path for path in gitlinks if not setup_files.holds(path)],
            [path.removesuffix("/") for path in new],
        )


def find_setup_files(git: Git, folder: Path, initial: str, copied: Collection[str]) -> SetupFiles:
    """All that differs from the commit at which HEAD and the index stand."""
    status = git.status("--ignored=traditional", "--ignore-submodules=dirty")
    new = [path for state, path in status if state == "??"]
    untracked = [path for state, path in status if state in ("??", "!!")]
    edited, created = {}, {}
    if len(untracked) < len(status):
        with git.scratch_index() as scratch:
            _stage_tracked(scratch, folder)
            edited = {change.path: change.new for change in changes(git, initial, scratch.line("write-tree"))}
    if files := [path for path in new if not (path.endswith("/") or path in copied)]:
        setup = git.with_variables(GIT_INDEX_FILE=str(folder / _SETUP_INDEX))
        # A service that setup started may delete a file meanwhile, and git cannot read every file.
        readable = [path for path in files if _is_readable(git.directory / path)]
        setup.feed("update-index", "--add", "--remove", "--info-only", "-z", "--stdin", records=readable)
        entries = (record.partition("\t") for record in setup.records("ls-files", "-z", "--stage"))
        created = {path: entry.rpartition(" ")[0] for entry, _, path in entries}
    held = [path for path in untracked if path not in created]
    return SetupFiles(held, created, edited, ignore_patterns(git, new, visible=created))


def _is_readable(path: Path) -> bool:
    return path.is_symlink() or os.access(path, os.R_OK)


def _stage_tracked(git: Git, folder: Path) -> list[str]:
    """Fill a scratch index with the tracked files as they are now, and return its gitlinks."""
    # Our own index knows what was added by force, and which files need not be read again.
    shutil.copy2(folder / "index", git.variables["GIT_INDEX_FILE"])
    records = git.records("ls-files", "-z", "--stage", "-v")
    assumed, skipped, gitlinks = [], [], []
    for record in records:
        flag, path = record[0], record.partition("\t")[2]
        if flag.islower():
            assumed.append(path)
        if flag in "Ss" and os.path.lexists(git.directory / path):
            skipped.append(path)
        if record.startswith(GITLINK, 2):
            gitlinks.append(path)
    # Either mark would hide an edit.
    git.feed("update-index", "--no-assume-unchanged", "-z", "--stdin", records=assumed)
    git.feed("update-index", "--no-skip-worktree", "-z", "--stdin", records=skipped)
    # `add` would run `git status` in each nested repository, under that one's own config.
    present = {path for path in gitlinks if not _is_beyond_symlink(git.directory, path)}
    git.feed("update-index", "--force-remove", "-z", "--stdin", records=set(gitlinks) - present)
    git.feed("update-index", "--remove", "-z", "--stdin", records=present)
    if present:
        present.intersection_update(git.records("ls-files", "-z"))
        git.feed("update-index", "--assume-unchanged", "-z", "--stdin", records=present)
    git.run("add", "--update")
    return list(dict.fromkeys(gitlinks))


def _is_beyond_symlink(root: Path, path: str) -> bool:
    return any(os.path.islink(root / folder) for folder in Path(path).parents[:-1])
