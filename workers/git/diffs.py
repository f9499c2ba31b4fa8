"""What changed between two commits. `diff-tree` is plumbing, so few of the user's settings reach it."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestra.workers.git.command import Git, printable

SETTINGS = ("core.attributesFile=/dev/null", "core.quotePath=false", "diff.suppressBlankEmpty=false")
OPTIONS = ("-r", "--find-renames", "-l1000", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
# File modes in trees and in the index.
ABSENT, SYMLINK, GITLINK = "000000", "120000", "160000"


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


@dataclass(frozen=True)
class Change:
    """One path's entry before and after, each as `<mode> <object>`."""

    path: str
    old: str
    new: str


def changes(git: Git, old: str, new: str, *options: str) -> list[Change]:
    # It would read the whole index, which it has no use for.
    git = git.with_variables(GIT_INDEX_FILE="")
    return _read_raw(
        git.records("diff-tree", "-r", "-z", "--raw", "--ignore-submodules=none", *options, old, new)
    )


def staged_changes(git: Git, head: str) -> list[Change]:
    return _read_raw(git.records("diff-index", "--cached", "-z", "--raw", head, "--"))


def staged_gitlinks(git: Git) -> dict[str, str]:
    """The commit of each nested repository in the index, by path."""
    entries = (record.split("\t", 1) for record in git.records("ls-files", "-z", "--stage"))
    return {path: entry.split()[1] for entry, path in entries if entry.startswith(GITLINK)}


def _read_raw(records: list[str]) -> list[Change]:
    found = []
    for summary, path in zip(records[::2], records[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = summary.removeprefix(":").split()
        found.append(Change(path, f"{old_mode} {old_id}", f"{new_mode} {new_id}"))
    return found
