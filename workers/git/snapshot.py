"""Reads a checkout's files into git through our own index, so that nothing in the checkout changes.

Files that `copy` and `setup` made are recorded before the work begins, so that they can be left out.
Where the paths that have `changed` are known, git looks at those alone.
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
from orchestra.workers.git.stamps import above, topmost

# Git compares every path that it is given with every file. Past this many, it is quicker to look at all.
_MOST_PATHS = 200
# Git tries every pattern on every file, so a folder with more setup files than this gets a single one.
MAX_PATTERNS_IN_FOLDER = 500


@dataclass(frozen=True)
class SetupFiles:
    """What `copy` and `setup` left in a checkout. It is not part of the task's work."""

    # What is never work: ignored files, copied files, and nested repositories and kept folders, which end
    # in a slash. Files are listed one by one, since the command may add work of its own beside them.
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
    index: Path
    gitlinks: list[str]
    omitted: list[str]  # Nested repositories, unreadable folders, and names that git refuses to store.
    # Whether a sparse checkout has left out some of the paths that were looked at.
    is_sparse: bool


def take(git: Git, folder: Path, setup_files: SetupFiles, changed: Collection[str] | None) -> Snapshot:
    """Stage the tracked files, and the untracked ones that are neither ignored nor made by setup."""
    index = Path(git.variables["GIT_INDEX_FILE"])
    if (within := _pathspecs(changed)) is None:
        return Snapshot(git.line("write-tree"), index, [], [], False)
    untouched = set(setup_files.created)
    if untouched:
        setup = git.with_variables(GIT_INDEX_FILE=str(folder / _SETUP_INDEX))
        untouched.difference_update(setup.records("diff-files", "-z", "--name-only"))
    gitlinks, is_sparse = _stage_tracked(git, within)
    new = [path for path in git.untracked(*within) if not (setup_files.holds(path) or path in untouched)]
    if files := [path for path in new if not path.endswith("/")]:
        # It skips a name such as `git~1` and still succeeds.
        adding = ("update-index", "--verbose", "--add", "--remove", "--replace", "-z", "--stdin")
        said = git.run(*adding, stdin="".join(f"{path}\0" for path in files))
        is_whole = said == "".join(f"add '{path}'\n" for path in files)
        new = sorted(set(new).difference(files if is_whole else git.records("ls-files", "-z")))
    return Snapshot(
        git.line("write-tree"),
        index,
        [path for path in gitlinks if not setup_files.holds(path)],
        [path.removesuffix("/") for path in new],
        is_sparse,
    )


def find_setup_files(
    git: Git,
    folder: Path,
    initial: str,
    copied: Collection[str],
    kept: Collection[str],
    changed: Collection[str] | None,
) -> SetupFiles:
    """All that differs from the commit at which HEAD and the index stand."""
    within, folders = _pathspecs(changed), tuple(f"{path}/" for path in sorted(kept))
    options = ("--ignored=traditional", "--ignore-submodules=dirty", "--")
    status = [] if within is None else git.status(*options, *within)
    status = [(state, path) for state, path in status if not path.startswith(folders)]
    new = [path for state, path in status if state == "??"]
    untracked = [path for state, path in status if state in ("??", "!!")]
    edited, created = {}, {}
    if len(untracked) < len(status):
        with git.scratch_index() as scratch:
            shutil.copy2(folder / "index", scratch.variables["GIT_INDEX_FILE"])
            _stage_tracked(scratch, within or [])
            edited = {change.path: change.new for change in changes(git, initial, scratch.line("write-tree"))}
    if files := [path for path in new if not (path.endswith("/") or path in copied)]:
        setup = git.with_variables(GIT_INDEX_FILE=str(folder / _SETUP_INDEX))
        # A service that setup started may delete a file meanwhile, and git cannot read every file.
        readable = [path for path in files if _is_readable(git.directory / path)]
        setup.feed("update-index", "--add", "--remove", "--info-only", "-z", "--stdin", records=readable)
        entries = (record.partition("\t") for record in setup.records("ls-files", "-z", "--stage"))
        created = {path: entry.rpartition(" ")[0] for entry, _, path in entries}
    held = [*(path for path in untracked if path not in created), *folders]
    return SetupFiles(
        held, created, edited, ignore_patterns(git, new, visible=created) + as_patterns(folders)
    )


def _pathspecs(changed: Collection[str] | None) -> list[str] | None:
    """What follows `--` in a git command: nothing for the whole tree. None if there is no need to look."""
    if changed is None or len(paths := topmost(changed)) > _MOST_PATHS:
        return []
    return paths or None


def _is_readable(path: Path) -> bool:
    return path.is_symlink() or os.access(path, os.R_OK)


def _stage_tracked(git: Git, within: list[str]) -> tuple[list[str], bool]:
    """Bring an index up to the tracked files as they are now. Returns its gitlinks, and if it is sparse."""
    gitlinks: list[str] = []
    plain: list[str] = []
    assumed, skipped, is_sparse = [], [], False
    for record in git.records("ls-files", "-z", "--stage", "-v", "--", *within):
        flag, path = record[0], record.partition("\t")[2]
        if flag.islower():
            assumed.append(path)
        if flag in "Ss":
            if not os.path.lexists(git.directory / path):
                is_sparse = True
                continue
            skipped.append(path)
        (gitlinks if record.startswith(GITLINK, 2) else plain).append(path)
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
    if plain:  # It refuses a path that matches no file of the index.
        matching = {one for path in plain for one in (path, *above(path))} if within else ()
        git.run("add", "--update", "--", *(path for path in within if path in matching))
    git.feed("update-index", "--no-assume-unchanged", "-z", "--stdin", records=present)
    return list(dict.fromkeys(gitlinks)), is_sparse


def _is_beyond_symlink(root: Path, path: str) -> bool:
    return any(os.path.islink(root / folder) for folder in Path(path).parents[:-1])
