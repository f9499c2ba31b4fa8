"""Cleans a task's trees and commits: removes setup files and secrets, and applies the user's filters.

A tree or commit that needs no change keeps its id.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from orchestra.workers.git.command import Git, lines
from orchestra.workers.git.diffs import ABSENT, Change, changes
from orchestra.workers.git.repository import Repository
from orchestra.workers.git.secrets import Secrets
from orchestra.workers.git.snapshot import SetupFiles

# Enough to tell a file's encrypted form, or its LFS pointer, from new content.
_HEADER_BYTES = 22
# The headers that a rewrite replaces, and the signatures that it would break.
STALE_HEADERS = re.compile(r"^(tree|parent|gpgsig|gpgsig-sha256|mergetag) .*\n( .*\n)*", re.MULTILINE)


@dataclass(frozen=True)
class Filters:
    """Runs the user's filters, such as LFS and git-crypt, on what a sandboxed task wrote.

    A sandbox has neither their settings nor their keys, so its files are unfiltered. The filters run in
    the user's own checkout, where a relative path cannot name a program that the task wrote.
    """

    repository: Repository
    # Our git, and its folder.
    git: Git
    folder: Path
    initial: str
    # The filters that the user has configured.
    names: set[str]
    # The paths at which the task edited the stored form, which it could not read.
    damaged: set[str] = field(default_factory=set)

    def apply(self, tree: str, changed: Mapping[str, tuple[str | None, str]]) -> dict[str, str]:
        """For each path's old and new blob: the blob to store, where that is another."""
        if not (self.names and changed):
            return {}
        # The task may add a filter to a path, but cannot take one away.
        paths = list(changed)
        chosen = self._of_tree(tree, paths) | self._of_tree(self.initial, paths)
        chosen |= self._attributes(self.repository.git, paths)
        blobs = self.git.blobs([blob for path in chosen for blob in changed[path] if blob])
        stored = self.repository.git.sizes([changed[path][1] for path in chosen])
        found = {}
        for path, name in chosen.items():
            old, new = changed[path]
            (attributes := self.folder / "filter.attributes").write_text(f"* filter={name}\n")
            user = self.repository.git.with_settings(f"core.attributesFile={attributes}")
            if new in stored and _read(user, path, new) != blobs[new]:
                continue  # The task moved or copied a file that is filtered already.
            is_edit = old and blobs[new].startswith(blobs[old][:_HEADER_BYTES])
            if old and is_edit and _read(user, path, old) != blobs[old]:
                self.damaged.add(path)
            private = user.with_variables(GIT_OBJECT_DIRECTORY=str(self.folder / "objects"))
            found[path] = private.store(blobs[new], f"--path={path}")
        return found

    def _of_tree(self, tree: str, paths: Sequence[str]) -> dict[str, str]:
        with self.git.scratch_index() as git:
            git.run("read-tree", tree)
            return self._attributes(git, paths, "--cached")

    def _attributes(self, git: Git, paths: Sequence[str], *options: str) -> dict[str, str]:
        asked = "".join(f"{path}\0" for path in paths)
        found = git.records("check-attr", *options, "-z", "--stdin", "filter", stdin=asked)
        return {path: name for path, name in zip(found[::3], found[2::3], strict=True) if name in self.names}


def _read(user: Git, path: str, blob: str) -> bytes:
    """A stored blob as a checkout would have it."""
    plain = user.with_settings("core.autocrlf=false")
    return plain.call("cat-file", "--filters", f"--path={path}", blob).stdout


@dataclass(frozen=True)
class Scrubbed:
    tree: str
    # Whole copies of a secret file, which were left out, and files from which a secret was removed.
    copies: list[str] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    filtered: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Scrubber:
    git: Git
    initial: str  # The commit that was checked out when setup ran.
    setup_files: SetupFiles
    secrets: Secrets
    filters: Filters | None

    @property
    def _has_work(self) -> bool:
        return bool(self.setup_files or self.secrets or (self.filters and self.filters.names))

    def tree(self, tree: str) -> Scrubbed:
        if not self._has_work:
            return Scrubbed(tree)
        found = changes(self.git, self.initial, tree)
        work = [change.path for change in found if not self._is_from_setup(change)]
        entries = {change.path: self._entry(change, work) for change in found}

        def own_files() -> dict[str, tuple[str | None, str]]:
            return {
                one.path: (one.old.split()[1] if one.old.startswith("100") else None, entry.split()[1])
                for one in found
                if (entry := entries[one.path]) != one.old and entry.startswith("100")
            }

        def put(path: str, blob: str) -> None:
            entries[path] = f"{entries[path].split()[0]} {blob}"

        copies, leaks = [], []
        files = own_files() if self.secrets else {}
        contents = self.git.blobs([new for _, new in files.values()])
        for path, (old, new) in files.items():
            if old is None and self.secrets.is_copy(contents[new], new):
                copies.append(path)
                entries[path] = f"{ABSENT} {'0' * len(new)}"
            elif (content := self.secrets.removed_from(contents[new])) != contents[new]:
                leaks.append(path)
                put(path, self.git.store(content))
        filtered = self.filters.apply(tree, own_files()) if self.filters else {}
        for path, blob in filtered.items():
            put(path, blob)
        corrections = {one.path: entries[one.path] for one in found if entries[one.path] != one.new}
        return Scrubbed(self.git.tree_with(tree, corrections), copies, leaks, list(filtered))

    def history(self, heads: Sequence[str], others: Sequence[str]) -> dict[str, str]:
        """Map each of the task's commits to its scrubbed copy. `others` are revisions to exclude."""
        if not heads:
            return {}
        listing = self.git.run(
            *("rev-list", "--topo-order", "--reverse", "--no-commit-header", "--format=%H %T %P"),
            *("--ignore-missing", "--stdin", "--not", *others, "--"),
            stdin=lines(heads),
        )
        rewritten: dict[str, str] = {}
        for commit, old_tree, *old_parents in map(str.split, listing.splitlines()):
            rewritten[commit] = commit
            if not self._has_work:
                continue
            tree = self.tree(old_tree).tree
            parents = list(dict.fromkeys(rewritten.get(parent, parent) for parent in old_parents))
            headers, old_message = self.git.headers(commit), self.git.message(commit)
            message = os.fsdecode(self.secrets.removed_from(os.fsencode(old_message)))
            if (tree, parents, message) == (old_tree, old_parents, old_message):
                continue
            if len(parents) == 1 and tree == self.git.tree_id(parents[0]):
                rewritten[commit] = parents[0]
            else:
                links = f"tree {tree}\n" + "".join(f"parent {parent}\n" for parent in parents)
                text = links + STALE_HEADERS.sub("", headers + "\n") + "\n" + message
                rewritten[commit] = self.git.store(os.fsencode(text), "-t", "commit")
        return rewritten

    def _is_from_setup(self, change: Change) -> bool:
        return self.setup_files.holds(change.path) or self.setup_files.created.get(change.path) == change.new

    def _entry(self, change: Change, work: Sequence[str]) -> str:
        """The entry that a path would have if only the command had run."""
        if self._is_from_setup(change):
            return change.old
        left = self.setup_files.edited.get(change.path)
        if left is None:
            return change.new
        if left == change.new:
            # Restoring a file would push out work that needs its name for a folder, or the reverse.
            displaces = any(_is_inside(path, change.path) or _is_inside(change.path, path) for path in work)
            return change.new if displaces else change.old
        entries = (change.old, left, change.new)
        if not all(entry.startswith("100") for entry in entries):  # Not regular files.
            return change.new
        (old_mode, old), (left_mode, prepared), (new_mode, new) = map(str.split, entries)
        texts = [self.git.run("cat-file", "blob", blob) for blob in (old, prepared, new)]
        if new == prepared:
            new = old
        elif not any("\0" in text for text in texts):
            new = self.git.line("hash-object", "-w", "--stdin", stdin=without_setup(*texts))
        return f"{old_mode if new_mode == left_mode else new_mode} {new}"


@dataclass(frozen=True)
class _Hunk:
    replaced: range
    lines: list[str]


def without_setup(original: str, prepared: str, final: str) -> str:
    """A file that both setup and the command edited, with the command's edits alone.

    `git merge-file` will not do: it calls edits of neighbouring lines a conflict, and two appends are that.
    Where both changed the same lines, the command's version stands.
    """
    before = _lines(prepared)
    work = _hunks(before, _lines(final))
    touched = {number for hunk in work for number in hunk.replaced}
    undo = [
        hunk
        for hunk in _hunks(before, _lines(original))
        if hunk not in work and (not hunk.lines or touched.isdisjoint(hunk.replaced))
    ]
    dropped = touched.union(*(hunk.replaced for hunk in undo))
    slots = [[] if number in dropped else [line] for number, line in enumerate(before)] + [[]]
    for hunk in sorted((*undo, *work), key=lambda hunk: hunk.replaced.stop)[::-1]:
        slots[hunk.replaced.start][:0] = hunk.lines
    result = [line for slot in slots for line in slot]
    # A restored last line may lack its line break, and no longer be the last.
    return "".join([line.removesuffix("\n") + "\n" for line in result[:-1]] + result[-1:])


def _hunks(old: list[str], new: list[str]) -> list[_Hunk]:
    hunks = []
    for kind, start, stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        added = new[new_start:new_stop]
        if stop - start == len(added):  # Line for line, so that each can be undone alone.
            hunks += [_Hunk(range(at, at + 1), [line]) for at, line in enumerate(added, start)]
        else:
            hunks.append(_Hunk(range(start, stop), added))
    return hunks


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _is_inside(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")
