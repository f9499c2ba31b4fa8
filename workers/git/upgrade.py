"""Converts an attempt's folder from an earlier release to the current layout, so that its work is saved."""

import contextlib
import shutil
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git import git_folders, untrusted_files
from orchestra.workers.git.command import Git
from orchestra.workers.git.manifest import Manifest
from orchestra.workers.git.repository import Repository

_STATE = ("index", "logs", "MERGE_HEAD", "rebase-merge", "rebase-apply")


def convert(repository: Repository, folder: Path, manifest: Manifest) -> None:
    """Create the two git folders. This is safe to repeat after a crash."""
    ours, theirs = folder / git_folders.WORKER_GIT, folder / git_folders.TASK_GIT
    if manifest.sandboxed:
        # It has both, but ours lacks the list of the commits that are not the task's.
        refs = repository.git.run(
            "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"
        )
        (ours / "packed-refs").write_text(refs, errors="surrogateescape")
        return
    admin = _worktree_entry(repository, manifest)
    head = None
    with contextlib.suppress(GitError):  # The task may have damaged it.
        head = Git.at(folder, admin).commit_id("HEAD")
    git_folders.create(repository, folder, head or manifest.initial, sandboxed=False)
    for name in _STATE:
        if (admin / name).is_dir():
            shutil.copytree(admin / name, theirs / name, dirs_exist_ok=True)
        elif (admin / name).is_file():
            shutil.copy2(admin / name, theirs / name)


def unregister(repository: Repository, manifest: Manifest) -> None:
    """Remove a linked worktree's entry from the user's repository, in one step."""
    admin, aside = _worktree_entry(repository, manifest), repository.common_dir / f"{manifest.name}.tmp"
    untrusted_files.delete(aside)
    with contextlib.suppress(FileNotFoundError):
        admin.rename(aside)
    untrusted_files.delete(aside)


def _worktree_entry(repository: Repository, manifest: Manifest) -> Path:
    return repository.common_dir / "worktrees" / manifest.name
