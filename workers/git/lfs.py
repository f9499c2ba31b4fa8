"""Moving LFS files. Git leaves that to a hook, which we skip, and a filter, which knows only one remote."""

import contextlib
import os
import re
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git.command import Git

_POINTER = re.compile(r" blob \d+\nversion https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
_MOST_ARGUMENTS = 1000


def may_be_used(root: Path, common_dir: Path) -> bool:
    """Told without a process. The files are for a store that `lfs.storage` put somewhere else."""
    if (common_dir / "lfs").is_dir():
        return True
    for file in (root / ".gitattributes", common_dir / "info/attributes", common_dir / "config"):
        with contextlib.suppress(OSError):
            if b"filter=lfs" in (text := file.read_bytes()) or b"[lfs" in text:
                return True
    return False


def upload(git: Git, remote: str, commit: str, timeout: float) -> None:
    """The files of the commit, and of those of its ancestors that are on none of the remote's branches."""
    action = f"upload the LFS files of {commit[:12]}"
    try:
        _run(git, action, ("push", "--", remote, commit), timeout)
    except GitError as error:
        if "missing or corrupt local objects" not in str(error):
            raise
        # We lack older versions that another clone pushed under our refs. Only new commits need to be whole.
        new = _new_files(git, remote, commit, timeout)
        for first in range(0, len(new), _MOST_ARGUMENTS):
            some = new[first : first + _MOST_ARGUMENTS]
            _run(git, action, ("push", "--object-id", "--", remote, *some), timeout)
        lenient = git.with_settings("lfs.allowincompletepush=true")
        _run(lenient, action, ("push", "--", remote, commit), timeout)


def _new_files(git: Git, remote: str, commit: str, timeout: float) -> list[str]:
    """The ids of the LFS files that come with the commits which no ref of the remote holds."""
    listing = git.run("ls-remote", "--", remote, timeout=timeout).splitlines()
    revisions = "".join(f"^{line.split()[0]}\n" for line in listing)
    small = git.run(
        *("rev-list", "--objects", "--no-object-names", "--filter=blob:limit=1024", "--ignore-missing"),
        *("--stdin", commit),
        stdin=revisions,
    )
    return sorted(set(_POINTER.findall(git.run("cat-file", "--batch", stdin=small))))


def download(git: Git, remote: str, commit: str, timeout: float) -> None:
    """The files that a checkout of the commit needs, into the repository's own store."""
    if _has_lfs_attribute(git, commit) and _is_smudging(git):
        git = git.with_settings("lfs.fetchrecentalways=false")
        _run(git, f"download the LFS files of {commit[:12]}", ("fetch", "--", remote, commit), timeout)


def _has_lfs_attribute(git: Git, commit: str) -> bool:
    """The commit is asked, since it may be the first to use LFS."""
    search = ("grep", "-lF", "filter=lfs", commit, "--", ":(glob)**/.gitattributes")
    return bool(git.with_variables(GIT_LITERAL_PATHSPECS="0").run(*search, ok=(0, 1)))


def _is_smudging(git: Git) -> bool:
    """False if the user chose to work with pointers."""
    variables = os.environ if git.inherited is None else git.inherited
    if variables.get("GIT_LFS_SKIP_SMUDGE", "").lower() in ("1", "true", "yes", "on"):
        return False
    commands = git.config(r"^filter\.lfs\.(process|smudge)$").values()
    return bool(commands) and not any("--skip" in command for command in commands)


def _run(git: Git, action: str, args: tuple[str, ...], timeout: float) -> None:
    try:
        git.run("lfs", *args, timeout=timeout)
    except GitError as error:
        if "'lfs' is not a git command" not in str(error):
            raise GitError(f"Cannot {action}. {error}") from error
        # Without the filter, no LFS file was made here.
        if git.config(r"^filter\.lfs\."):
            raise GitError(f"Cannot {action}: git-lfs is not on PATH. Install it.") from error
