"""What a task did with its git, read from the files of its git folder. No git is run there."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestra.errors import GitError
from orchestra.workers.git import untrusted_files
from orchestra.workers.git.command import Git, is_object_id, lines
from orchestra.workers.git.config import quoted
from orchestra.workers.git.diffs import staged_changes
from orchestra.workers.git.git_folders import KNOWN, new_objects

_MOST_BYTES = 64 << 20
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply/rebasing": "rebase",
    "rebase-apply/applying": "am",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_START": "bisect",
}
_BEFORE_UNFINISHED = ("rebase-merge/orig-head", "rebase-apply/orig-head", "BISECT_START")
# The reasons in a reflog for a commit that was made there, and for one that was fetched.
_MADE = re.compile(
    r"(commit|cherry-pick|revert|am)\b|.*\((pick|reword|edit|squash|fixup|continue)\): |.*: Merge made by "
)
_FETCHED = re.compile(r"(fetch|pull)\b.*: (storing \w+|updating tag|fast-forward|forced-update)")


class Move(NamedTuple):
    """A line of a reflog."""

    old: str
    new: str
    reason: str


@dataclass(frozen=True)
class Commits:
    """Of those that the repository lacked."""

    own: list[str]
    # Other people's, which it fetched and then stood on or built on.
    fetched: list[str]


@dataclass(frozen=True)
class TaskGit:
    """Caches what it reads, so make a new one after the task has run again."""

    folder: Path
    # The commits that it was given, under its copies of the repository's refs.
    given: frozenset[str] = frozenset()

    @cached_property
    def head(self) -> str | None:
        """None on a branch that has no commit yet. Empty if it cannot be read."""
        head = self._read("HEAD").strip()
        if head.startswith("ref:"):
            return self.refs.get(head.removeprefix("ref:").strip())
        return head if is_object_id(head) else ""

    @cached_property
    def refs(self) -> dict[str, str]:
        packed = (line.partition(" ") for line in self._read("packed-refs").split("\n"))
        found = {name: commit for commit, _, name in packed}
        found |= {name: self._read(name).strip() for name in self._names("refs")}
        return {name: commit for name, commit in found.items() if is_object_id(commit)}

    @property
    def unfinished(self) -> str | None:
        """The git command that is half done."""
        return next((what for name, what in _UNDER_WAY.items() if os.path.exists(self.folder / name)), None)

    @property
    def before_unfinished(self) -> str | None:
        """Where HEAD was before the rebase or the bisection that is under way."""
        named = (self._read(name).strip() for name in _BEFORE_UNFINISHED)
        return next(filter(is_object_id, (self.refs.get(f"refs/heads/{one}", one) for one in named)), None)

    @property
    def being_merged(self) -> list[str]:
        return self._read("MERGE_HEAD").split()

    @property
    def moves(self) -> list[Move]:
        """Those that took HEAD to another commit."""
        return [move for move in self._logs.get("logs/HEAD", ()) if move.old != move.new]

    def only_committed(self, initial: str) -> bool:
        """Whether HEAD moved by nothing but `git commit`, so that no git command replaced the files."""
        moves = self.moves
        is_whole = [initial, *(move.new for move in moves)] == [*(move.old for move in moves), self.head]
        return is_whole and all(move.reason.startswith(("commit:", "commit (amend)")) for move in moves)

    @property
    def shallow(self) -> set[str]:
        return set(filter(is_object_id, self._read("shallow").split()))

    def copy_commits(self, git: Git, initial: str, strict: bool) -> Commits:
        """Every commit that it has stood on or named, in its linked worktrees too."""
        reader = self._with_objects(git)
        moves = [(name, move) for name, log in self._logs.items() for move in log]
        stood_on = [self.head or "", *self.being_merged, self.before_unfinished or ""]
        stood_on += [move.new for move in self.moves]
        named = [move.new for name, move in moves if "refs/remotes/" not in name]
        named += [commit for name, commit in self.refs.items() if not name.startswith("refs/remotes/")]
        fetched = [line.partition("\t")[0] for line in self._read("FETCH_HEAD").split("\n")]
        fetched += [move.new for _, move in moves if _FETCHED.fullmatch(move.reason)]

        # What it pushed comes back with the next fetch, and is still its own.
        made = {move.new for _, move in moves if _MADE.match(move.reason)}
        foreign: set[str] = set()
        for commit, parents in (came := self._new_commits(reader, fetched, initial)).items():
            if commit not in made and all(parent in foreign or parent not in came for parent in parents):
                foreign.add(commit)
        found = self._new_commits(reader, [*stood_on, *named], initial)
        own = [commit for commit in found if commit not in foreign]
        used = foreign.intersection([*stood_on, *(parent for commit in own for parent in found[commit])])
        if own or used:
            self._copy(git, new_objects(reader, [*own, *used], initial), strict)
        return Commits(own, sorted(used))

    def copy_index(self, git: Git, head: str) -> tuple[list[str] | None, list[str]]:
        """Have an index track the paths that the task's does. Their content is then read from the files.

        Returns the paths for which that changed it, or None for all, and those that are in conflict.
        """
        with contextlib.suppress(OSError):
            own = Path(git.variables["GIT_INDEX_FILE"]).read_bytes()
            if untrusted_files.read(self.folder, "index", len(own) + 1) == own:
                return [], []
        try:
            reader = git.with_variables(GIT_INDEX_FILE=str(self.folder / "index"))
            theirs = set(reader.records("ls-files", "-z", "--stage", "-t"))
        except GitError:
            theirs = set()
        if not theirs:  # The commits and the files say all that a lost index would.
            git.run("read-tree", "--reset", head)
            return None, []
        ours = set(git.records("ls-files", "-z", "--stage", "-t"))
        gone = {_path(record) for record in ours - theirs}
        new = sorted(record for record in theirs if record not in ours or _path(record) in gone)
        if new:  # Whether git converts a file's line ends depends on what is staged for it.
            reader = self._with_objects(reader)
            staged = [one.new.split()[1] for one in staged_changes(reader, head) if one.new.startswith("100")]
            self._copy(git, lines(reader.sizes(staged)))
        git.feed("update-index", "--force-remove", "-z", "--stdin", records=gone)
        git.feed("update-index", "-z", "--index-info", records=(record[2:] for record in new))
        skipped = (_path(record) for record in new if record.startswith("S"))
        sparse = (path for path in skipped if not os.path.lexists(git.directory / path))
        git.feed("update-index", "--skip-worktree", "-z", "--stdin", records=sparse)
        unmerged = sorted({_path(record) for record in theirs if record.startswith("M")})
        return [*gone, *map(_path, new)], unmerged

    def _with_objects(self, git: Git) -> Git:
        # Quoted, since a colon would part it in two.
        return git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted(f"{self.folder}/objects"))

    def _new_commits(self, git: Git, tips: Iterable[str], initial: str) -> dict[str, list[str]]:
        """The parents of each commit that the tips reach and the repository lacked. Parents come first."""
        unknown = (tip for tip in dict.fromkeys(tips) if tip != initial and tip not in self.given)
        if not (wanted := lines(tip for tip in unknown if is_object_id(tip) and tip.strip("0"))):
            return {}
        options = ("--parents", "--topo-order", "--reverse", "--ignore-missing", "--stdin")
        rows = git.run("rev-list", *options, "--not", initial, KNOWN, stdin=wanted).splitlines()
        return {commit: parents for commit, *parents in map(str.split, rows)}

    def _copy(self, git: Git, objects: str, strict: bool = False) -> None:
        """Through a pack that our git indexes, so that no object passes under another's name."""
        if objects:
            pack = self._with_objects(git).call("pack-objects", "-q", "--stdout", stdin=os.fsencode(objects))
            git.call("index-pack", "--stdin", *(["--strict"] if strict else []), stdin=pack.stdout)

    @cached_property
    def _logs(self) -> dict[str, list[Move]]:
        names = [*self._names("logs"), *(name for name in self._names("worktrees") if "/logs/" in name)]
        line = re.compile(r"(?m)^([0-9a-f]+) ([0-9a-f]+) [^\t\n]*\t?(.*)$")
        return {name: list(map(Move._make, line.findall(self._read(name)))) for name in names}

    def _names(self, folder: str) -> Iterator[str]:
        return (
            os.path.relpath(path, self.folder) for path, _, _ in untrusted_files.walk(self.folder / folder)
        )

    def _read(self, name: str) -> str:
        return (
            os.fsdecode(untrusted_files.read(self.folder, name, _MOST_BYTES) or b"")
            if self.folder.is_dir()
            else ""
        )


def _path(record: str) -> str:
    return record.partition("\t")[2]
