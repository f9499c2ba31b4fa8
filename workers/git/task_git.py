"""What a task did with its git, read from the files of its git folder. No git is run there."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git import files
from orchestra.workers.git.command import Git, is_object_id
from orchestra.workers.git.git_folders import new_objects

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
_BEFORE_REBASE = ("rebase-merge/orig-head", "rebase-apply/orig-head")


@dataclass(frozen=True)
class TaskGit:
    """One reading. Make another once the task has run again."""

    folder: Path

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
    def before_rebase(self) -> str | None:
        return next(filter(is_object_id, (self._read(name).strip() for name in _BEFORE_REBASE)), None)

    @property
    def being_merged(self) -> list[str]:
        return self._read("MERGE_HEAD").split()

    @property
    def only_committed(self) -> bool:
        """Whether HEAD moved by nothing but `git commit`, so that no git command replaced the files."""
        moves = [what for _, what in self._log("logs/HEAD")]
        return bool(moves) and all(what.startswith(("commit:", "commit (amend)")) for what in moves)

    @cached_property
    def fetched(self) -> list[str]:
        """The commits that came from a remote."""
        entries = (entry for name in self._names("logs/refs/remotes") for entry in self._log(name))
        named = [line.partition("\t")[0] for line in self._read("FETCH_HEAD").split("\n")]
        found = [*(commit for commit, what in entries if what != "update by push"), *named]
        return list(dict.fromkeys(filter(is_object_id, found)))

    def tips(self) -> list[str]:
        """Every commit that it has stood on or named, in its linked worktrees too."""
        logs = [*self._names("logs"), *(name for name in self._names("worktrees") if "/logs/" in name)]
        found = [self.head or "", *self.being_merged, self.before_rebase or ""]
        found += [commit for name in logs if "refs/remotes/" not in name for commit, _ in self._log(name)]
        found += [commit for name, commit in self.refs.items() if not name.startswith("refs/remotes/")]
        return [commit for commit in dict.fromkeys(found) if is_object_id(commit) and commit.strip("0")]

    def copy_commits(self, git: Git, initial: str, strict: bool) -> None:
        """Through a pack that our git indexes, so that no object passes under another's name."""
        reader = git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=f"../{self.folder.name}/objects")
        if objects := new_objects(reader, self.tips(), initial):
            pack = reader.call("pack-objects", "--quiet", "--stdout", stdin=os.fsencode(objects)).stdout
            git.call("index-pack", "--stdin", *(["--strict"] if strict else []), stdin=pack)

    def copy_index(self, git: Git, head: str) -> list[str]:
        """Have our index track the paths that the task's does, and return those that are in conflict.

        Their content is then read from the files.
        """
        try:
            reader = git.with_variables(GIT_INDEX_FILE=str(self.folder / "index"))
            theirs = set(reader.records("ls-files", "-z", "--stage", "-t"))
        except GitError:
            theirs = set()
        if not theirs:  # The commits and the files say all that a lost index would.
            git.run("read-tree", "--reset", head)
            return []
        ours = set(git.records("ls-files", "-z", "--stage", "-t"))
        gone = {_path(record) for record in ours - theirs}
        new = sorted(record for record in theirs if record not in ours or _path(record) in gone)
        git.feed("update-index", "--force-remove", "-z", "--stdin", records=gone)
        git.feed("update-index", "-z", "--index-info", records=(record[2:] for record in new))
        skipped = (_path(record) for record in new if record.startswith("S"))
        sparse = (path for path in skipped if not os.path.lexists(git.directory / path))
        git.feed("update-index", "--skip-worktree", "-z", "--stdin", records=sparse)
        return sorted({_path(record) for record in theirs if record.startswith("M")})

    def _log(self, name: str) -> list[tuple[str, str]]:
        """The commit and the reason of each move in a reflog."""
        return re.findall(r"(?m)^[0-9a-f]+ ([0-9a-f]+) [^\t\n]*\t?(.*)$", self._read(name))

    def _names(self, folder: str) -> Iterator[str]:
        return (os.path.relpath(path, self.folder) for path, _, _ in files.walk(self.folder / folder))

    def _read(self, name: str) -> str:
        return os.fsdecode(files.read(self.folder, name, _MOST_BYTES) or b"") if self.folder.is_dir() else ""


def _path(record: str) -> str:
    return record.partition("\t")[2]
