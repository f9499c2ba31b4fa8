"""What changed between two commits. `diff-tree` is plumbing, so few of the user's settings reach it."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestra.workers.git.command import Git, printable

SETTINGS = ("core.attributesFile=/dev/null", "core.quotePath=false", "diff.suppressBlankEmpty=false")
OPTIONS = ("-r", "--find-renames", "-l1000", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")


@dataclass(frozen=True)
class Diffstat:
    files: int
    insertions: int
    deletions: int
    paths: tuple[str, ...]


def diff(git: Git, old: str, new: str, paths: Sequence[str]) -> str:
    return printable(_compare(git, "--patch", "--end-of-options", old, new, "--", *paths))


def diffstat(git: Git, old: str, new: str) -> Diffstat:
    records = iter(_compare(git, "--numstat", "-z", "--end-of-options", old, new, "--").split("\0")[:-1])
    insertions = deletions = 0
    paths = []
    for record in records:
        added, removed, path = record.split("\t", 2)
        if not path:  # A rename: the old name and the new one follow.
            _, path = next(records), next(records)
        if added != "-":  # A binary file has no lines.
            insertions += int(added)
            deletions += int(removed)
        paths.append(printable(path))
    return Diffstat(len(paths), insertions, deletions, tuple(paths))


def _compare(git: Git, *args: str) -> str:
    return git.with_settings(*SETTINGS).run("diff-tree", *OPTIONS, *args)
