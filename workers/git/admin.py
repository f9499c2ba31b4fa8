"""A worktree's admin folder, `.git/worktrees/<name>`, laid out as gitrepository-layout(5) describes.

`git worktree add` fills that folder in place, and any git that lists worktrees meanwhile dies on it, a
task's own included. It also reuses names, so a stale runner could find its successor's folder under its own
name. Ours has a name of its own, and comes and goes in one rename: it needs neither a lock nor a retry.
"""

import contextlib
import os
import stat
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git.command import Git

STALE_LOCKS = ("index.lock", "HEAD.lock", "ORIG_HEAD.lock")
UNFINISHED = ("rebase-merge/orig-head", "rebase-apply/orig-head", "MERGE_HEAD")


def new_name() -> str:
    return f"orchestra-{os.urandom(8).hex()}"


def create(admin: Path, tree: Path, commit: str) -> None:
    """Register an empty tree whose HEAD is detached at a commit."""
    draft = _draft(admin)
    draft.mkdir()
    tree.mkdir()
    (draft / "gitdir").write_bytes(os.fsencode(f"{tree}/.git\n"))
    (draft / "commondir").write_text("../..\n")
    # Unlocked, `git worktree prune` would drop the task's commits once its `.git` file is gone.
    (draft / "locked").write_text("in use by Orchestra; `orchestra gc` clears it\n")
    reftable = (draft.parent / "reftable").is_dir()
    (draft / "HEAD").write_text("ref: refs/heads/.invalid\n" if reftable else f"{commit}\n")
    if reftable:
        (draft / "reftable").mkdir()
    admin.parent.mkdir(exist_ok=True)
    draft.rename(admin)
    _link(admin, tree)
    if reftable:
        Git.at(tree, admin).run("update-ref", "--no-deref", "HEAD", commit)


def move_head(git: Git, admin: Path, commit: str) -> None:
    """Detach HEAD at a commit and match the index to it. Neither a file nor a branch changes.

    It clears what a killed git left, so nothing may be running in the tree.
    """
    _link(admin, git.directory)
    for name in STALE_LOCKS:
        (admin / name).unlink(missing_ok=True)
    git.run("update-ref", "--no-deref", "HEAD", commit)
    try:
        git.run("reset", "--quiet", "--mixed")
    except GitError:  # A damaged index can be rebuilt. Any other cause fails again.
        (admin / "index").unlink(missing_ok=True)
        git.run("reset", "--quiet", "--mixed")


def unfinished_heads(git: Git, admin: Path) -> list[str]:
    """The commits that only a half-done merge or rebase still knows."""
    files = [admin / name for name in UNFINISHED]
    names = [name for file in files if file.is_file() for name in file.read_text().split()]
    return [commit for name in names if (commit := git.commit_id(name))]


def remove(admin: Path, tree: Path) -> None:
    delete(tree)
    delete(_draft(admin))
    with contextlib.suppress(FileNotFoundError):
        admin.rename(_draft(admin))
    delete(_draft(admin))


def delete(path: Path) -> None:
    """Delete a path, read-only folders too. It follows no symlink, and may race another call like it."""
    pending, folders = [path], []
    while pending:
        path = pending.pop()
        with contextlib.suppress(FileNotFoundError):
            mode = path.lstat().st_mode
            if not stat.S_ISDIR(mode):
                path.unlink()
                continue
            if mode & 0o700 != 0o700:
                path.chmod(0o700)
            folders.append(path)
            pending.extend(path.iterdir())
    for folder in reversed(folders):
        with contextlib.suppress(FileNotFoundError):
            folder.rmdir()


def _draft(admin: Path) -> Path:
    return admin.parent.with_name(f"{admin.name}.tmp")


def _link(admin: Path, tree: Path) -> None:
    if not os.path.lexists(tree / ".git"):
        (tree / ".git").write_bytes(os.fsencode(f"gitdir: {admin}\n"))
