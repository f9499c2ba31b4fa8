"""Bringing a task's base and its dependencies' commits together."""

import json
from collections.abc import Sequence

from orchestra.errors import GitError, listing
from orchestra.workers.git.command import Git, printable
from orchestra.workers.git.environment import with_identity

MAX_NAMED_PATHS = 50
_TRAILER = "Orchestra-Conflicts: "
_OPTIONS = (
    *("--quiet", "--ff", "--commit", "--strategy=ort", "--no-edit", "--no-log", "--no-stat"),
    *("--no-autostash", "--no-gpg-sign", "--no-verify", "--no-verify-signatures"),
)


class MergeConflict(GitError):
    def __init__(self, message: str, paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.paths = tuple(paths)


def independent(git: Git, commits: Sequence[str]) -> list[str]:
    """Those of the commits that no other one contains, in the order given."""
    unique = list(dict.fromkeys(commits))
    if len(unique) == 1:
        return unique
    heads = set(git.run("merge-base", "--independent", *unique).split())
    return [commit for commit in unique if commit in heads]


def merge(git: Git, commits: Sequence[str], keep_conflicts: bool = False) -> str:
    """Merge each commit into HEAD and return the result. A conflict is left in the tree.

    With `keep_conflicts` it is committed instead, markers and all, and the message names its paths.
    """
    git = with_identity(git)
    for commit in commits:
        subject = f"Merge dependency {commit[:12]}"
        if paths := merge_one(git, commit, subject):
            if not keep_conflicts:
                raise _conflict(commit, list(map(printable, paths)))
            git.feed("update-index", "--add", "--remove", "-z", "--stdin", records=paths)
            message = f"{subject}, with conflicts\n\n{_TRAILER}{json.dumps(paths)}\n"
            git.run("commit", "--quiet", "--no-verify", "--no-gpg-sign", "--file=-", stdin=message)
    return git.line("rev-parse", "HEAD")


def merge_one(git: Git, commit: str, message: str) -> list[str]:
    """Merge a commit into HEAD, and return the paths that are left in conflict."""
    try:
        git.run("merge", *_OPTIONS, "--message", message, commit)
    except GitError:
        if not (unmerged := git.records("ls-files", "-z", "--unmerged")):
            raise
        return sorted({record.partition("\t")[2] for record in unmerged})
    return []


def conflicts_kept(git: Git, merged: str, commits: Sequence[str]) -> list[str]:
    """The paths that conflicted on the way from some commits to their merge."""
    known = [f"^{commit}" for commit in commits]
    lines = git.run("rev-list", "--merges", "--format=%B", merged, *known, "--").split("\n")
    lists = (json.loads(line.removeprefix(_TRAILER)) for line in lines if line.startswith(_TRAILER))
    return sorted({path for paths in lists for path in paths})


def with_markers(git: Git, commit: str, paths: Sequence[str]) -> list[str]:
    found = git.records("grep", "-lzE", "--no-color", "^(<{7,}|>{7,}) ", commit, "--", *paths, ok=(0, 1))
    return [printable(name.partition(":")[2]) for name in found]


def _conflict(commit: str, paths: Sequence[str]) -> MergeConflict:
    return MergeConflict(
        f"Merging the dependency {commit[:12]} conflicts in {listing(paths, MAX_NAMED_PATHS)}. "
        "Order the tasks that change these paths, so that one starts from the other's work.",
        paths,
    )
