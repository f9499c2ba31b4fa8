"""Reading a tree's files into git through an index of our own, so that nothing in the tree changes."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git.command import Git
from orchestra.workers.git.entries import GITLINK, changes
from orchestra.workers.git.leftovers import Leftovers, ignore_patterns


@dataclass(frozen=True)
class Snapshot:
    tree: str
    gitlinks: list[str]
    omitted: list[str]  # Nested repositories, unreadable folders, and names that git refuses to store.


@contextlib.contextmanager
def scratch_index(git: Git) -> Iterator[Git]:
    """Git with an empty index that nobody else uses. It lies in the admin folder, and goes with that."""
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=git.variables["GIT_DIR"]) as folder:
        yield git.with_variables(GIT_INDEX_FILE=f"{folder}/index")


def take(git: Git, admin: Path, initial: str, leftovers: Leftovers) -> Snapshot:
    """The tracked files, and the untracked ones that are neither ignored nor leftovers."""
    with scratch_index(git) as git:
        gitlinks = _stage_tracked(git, admin, initial)
        new = [path for path in git.untracked() if not leftovers.holds(path)]
        files = [path for path in new if not path.endswith("/")]
        git.feed("update-index", "--add", "--remove", "--replace", "-z", "--stdin", records=files)
        if files:  # It skips a name such as `git~1` and still succeeds.
            new = sorted(set(new).difference(git.records("ls-files", "-z")))
        return Snapshot(
            git.line("write-tree"),
            [path for path in gitlinks if not leftovers.holds(path)],
            [path.removesuffix("/") for path in new],
        )


def find_leftovers(git: Git, admin: Path, initial: str) -> Leftovers:
    """All that differs from the commit at which HEAD and the index stand."""
    status = git.status("--ignored=traditional", "--ignore-submodules=dirty")
    untracked = [path for state, path in status if state in ("??", "!!")]
    edited = {}
    if len(untracked) < len(status):
        with scratch_index(git) as scratch:
            _stage_tracked(scratch, admin, initial)
            edited = {change.path: change.new for change in changes(git, initial, scratch.line("write-tree"))}
    return Leftovers(
        untracked, edited, ignore_patterns(git, (path for state, path in status if state == "??"))
    )


def _stage_tracked(git: Git, admin: Path, initial: str) -> list[str]:
    """Fill a scratch index with the tracked files as they are now, and return its gitlinks."""
    index = Path(git.variables["GIT_INDEX_FILE"])
    try:
        # The tree's own index knows what was added by force, and which files need not be read again.
        shutil.copy2(admin / "index", index)
        records = git.records("ls-files", "-z", "--stage", "-v")
    except (FileNotFoundError, GitError):  # The files still say everything that a lost index would.
        index.unlink(missing_ok=True)
        git.run("read-tree", git.commit_id("HEAD") or initial)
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
