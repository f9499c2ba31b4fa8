"""Bringing a task's base and its dependencies' commits together."""

from collections.abc import Sequence

from orchestra.errors import GitError
from orchestra.workers.git.command import Git, printable
from orchestra.workers.git.environment import with_identity

MAX_NAMED_PATHS = 50
OPTIONS = (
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


def merge(git: Git, commits: Sequence[str]) -> str:
    """Merge each commit into HEAD and return the result. A conflict is left in the tree."""
    git = with_identity(git)
    for commit in commits:
        try:
            git.run("merge", *OPTIONS, "--message", f"Merge dependency {commit[:12]}", commit)
        except GitError as error:
            if unmerged := git.records("ls-files", "-z", "--unmerged"):
                raise _conflict(commit, unmerged) from error
            raise
    return git.line("rev-parse", "HEAD")


def _conflict(commit: str, unmerged: Sequence[str]) -> MergeConflict:
    paths = sorted({printable(record.partition("\t")[2]) for record in unmerged})
    more = f" and {len(paths) - MAX_NAMED_PATHS} more" if len(paths) > MAX_NAMED_PATHS else ""
    return MergeConflict(
        f"Merging the dependency {commit[:12]} conflicts in {', '.join(paths[:MAX_NAMED_PATHS])}{more}. "
        "Order the tasks that change these paths, so that one starts from the other's work.",
        paths,
    )
