"""The entries of trees and of the index, each as `<mode> <object>`."""

from dataclasses import dataclass

from orchestra.workers.git.command import Git

ABSENT, SYMLINK, GITLINK = "000000", "120000", "160000"


@dataclass(frozen=True)
class Change:
    """One path's entry before and after."""

    path: str
    old: str
    new: str


def changes(git: Git, old: str, new: str) -> list[Change]:
    return _read_raw(git.records("diff-tree", "-r", "-z", "--raw", "--ignore-submodules=none", old, new))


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
