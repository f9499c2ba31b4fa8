"""A change as a reviewer reads it: its files, each file's lines side by side, and who wrote a line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestra.errors import InvalidInput
from orchestra.workers.git import diffs, merging
from orchestra.workers.git.command import Git, lines
from orchestra.workers.git.config import with_identity

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
# `git diff` is the only command that compares two blobs. It reads the user's settings, so each is overruled.
_BLOB_OPTIONS = (
    *("--text", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative", "--unified=0"),
    *("--inter-hunk-context=0", "--diff-algorithm=myers", "--indent-heuristic"),
)
# More would take the server gigabytes, and be taller than a browser can lay out.
_MOST_LINES = 500_000
_HUNK = re.compile(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")


@dataclass(frozen=True)
class FileChange:
    path: str
    old_path: str
    status: str
    old_mode: str
    new_mode: str
    # Objects' ids. None on the side that lacks the file.
    old_id: str | None
    new_id: str | None
    # None for a binary file.
    insertions: int | None
    deletions: int | None


def files(git: Git, pairs: Sequence[tuple[str, str]]) -> list[list[FileChange]]:
    """For each old and new commit, what differs. One process compares them all."""
    if not pairs:
        return []
    options = (*diffs.OPTIONS, "--stdin", "--always", "--raw", "--numstat", "-z")
    asked = lines(f"{new} {old}" for old, new in pairs)
    records = iter(git.with_settings(*diffs.SETTINGS).records("diff-tree", *options, stdin=asked))
    found: list[list[FileChange]] = []
    # Of each commit, all the raw records come first, and then the counts in the same order.
    entries: list[tuple[str, str, str, str, str, str | None, str | None]] = []
    for record in records:
        if record.startswith(":"):
            old_mode, new_mode, old_id, new_id, status = record[1:].split()
            old_path = next(records)
            path = next(records) if status[0] == "R" else old_path
            old, new = (one if one.strip("0") else None for one in (old_id, new_id))
            entries.append((path, old_path, _STATUSES.get(status[0], "edited"), old_mode, new_mode, old, new))
        elif "\t" in record:
            added, removed, name = record.split("\t", 2)
            if not name:  # A rename, whose two names follow.
                next(records), next(records)
            counts = (None, None) if added == "-" else (int(added), int(removed))
            found[-1].append(FileChange(*entries[len(found[-1])], *counts))
        else:
            found.append([])
            entries = []
    return found


class Row(NamedTuple):
    """Line numbers, from 1. A side that has no line here has 0."""

    old: int
    new: int
    is_changed: bool


@dataclass(frozen=True)
class Aligned:
    """Every line of a file, before and after. A side that ends in a line end has an empty one last."""

    old: list[str]
    new: list[str]
    rows: list[Row]
    # By the row at which a change starts: the function or section that it is in.
    headings: dict[int, str]


def align(git: Git, old_id: str | None, new_id: str | None) -> Aligned:
    blobs = git.blobs([one for one in (old_id, new_id) if one])
    if any(content.count(b"\n") > _MOST_LINES for content in blobs.values()):
        raise InvalidInput(f"This file has more than {_MOST_LINES:,} lines. Read it with `orchestra diff`.")
    old, new = (_text(blobs.get(one or "", b"")).split("\n") for one in (old_id, new_id))
    old_count, new_count = (len(side) - (side[-1] == "") for side in (old, new))
    hunks = [(0, old_count, new_count, "")]
    if old_id and new_id:
        hunks = []
        for start, removed, _, added, heading in _HUNK.findall(
            git.call("diff", *_BLOB_OPTIONS, old_id, new_id, "--").stdout
        ):
            # A hunk that removes nothing names the line before it.
            before = int(start) - (removed != b"0")
            hunks.append((before, int(removed or 1), int(added or 1), _text(heading)))
    rows: list[Row] = []
    headings = {}
    at_old = at_new = 0
    for before, removed, added, heading in [*hunks, (old_count, 0, 0, "")]:
        same = before - at_old
        rows += (Row(at_old + step, at_new + step, False) for step in range(1, same + 1))
        at_old, at_new = before, at_new + same
        headings[len(rows)] = heading
        rows += (
            Row(at_old + step if step <= removed else 0, at_new + step if step <= added else 0, True)
            for step in range(1, max(removed, added) + 1)
        )
        at_old, at_new = at_old + removed, at_new + added
    return Aligned(old, new, rows, headings)


def _text(content: bytes) -> str:
    return content.decode(errors="backslashreplace")


def moved_onto(git: Git, start: str, commit: str, onto: str) -> tuple[str, list[str]]:
    """A commit with the change from `start` to `commit` made on another, and the paths that conflict.

    Compared with a later version of the change, it hides what others did in between.
    """
    if start == onto:
        return commit, []
    merged = merging.apply_change(git, start, commit, onto, keep_additions=True)
    return with_identity(git).commit_tree(merged.tree, [onto], "The reviewed version"), merged.conflicts


class Origin(NamedTuple):
    commit: str
    path: str
    line: int


def origin(git: Git, old: str, new: str, file: FileChange, line: int, is_removed: bool) -> Origin | None:
    """Which of the commits after `old` wrote or removed a line, and where the line is in that commit's diff.

    For a line that none of them touched, it is the commit of the nearest change.
    """
    if found := _blame(git, old, new, file, line, is_removed):
        return found
    rows = align(git, file.old_id, file.new_id).rows
    at = next((at for at, row in enumerate(rows) if line == (row.old if is_removed else row.new)), 0)
    changed = [(abs(index - at), row) for index, row in enumerate(rows) if row.is_changed]
    row = min(changed)[1] if changed else None
    nearest = row and _blame(git, old, new, file, row.new or row.old, not row.new)
    return nearest._replace(line=line) if nearest else None


def commits_of(git: Git, old: str, new: str, file: FileChange) -> list[str]:
    """Those that changed a file, the newest first."""
    return git.run("rev-list", "--first-parent", new, f"^{old}", "--", file.path, file.old_path).split()


def _blame(git: Git, old: str, new: str, file: FileChange, line: int, is_removed: bool) -> Origin | None:
    commits = git.run("rev-list", "--first-parent", "--reverse", new, f"^{old}", "--").split()
    options = ("--porcelain", "--no-textconv", "--no-ignore-revs-file", f"-L{line},{line}")
    path = file.old_path if is_removed else file.path
    said = git.run("blame", *options, *["--reverse"] * is_removed, f"{old}..{new}", "--", path).split("\n")
    commit, own_line = said[0].split()[:2]
    if is_removed:  # Git names the last commit that still has the line.
        commit = dict(zip([old, *commits], commits, strict=False)).get(commit, "")
    if commit not in commits:
        return None
    own_path = next(one.removeprefix("filename ") for one in said if one.startswith("filename "))
    # Git quotes an unusual name. Such a file is called by the name that the reviewer saw.
    return Origin(commit, path if own_path.startswith('"') else own_path, int(own_line))
