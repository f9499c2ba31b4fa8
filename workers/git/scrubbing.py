"""Taking the leftovers out of trees and commits. Whatever holds none keeps its id."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from orchestra.workers.git.command import Git
from orchestra.workers.git.entries import Change, changes
from orchestra.workers.git.leftovers import Leftovers
from orchestra.workers.git.snapshot import scratch_index

# The headers that a rewrite replaces, and the signatures that it would break.
STALE_HEADERS = re.compile(r"^(tree|parent|gpgsig|gpgsig-sha256|mergetag) .*\n( .*\n)*", re.MULTILINE)


@dataclass(frozen=True)
class Scrubber:
    git: Git
    initial: str  # The commit that was checked out when the leftovers were made.
    leftovers: Leftovers

    def tree(self, tree: str) -> str:
        if not self.leftovers:
            return tree
        found = changes(self.git, self.initial, tree)
        work = [change.path for change in found if not self.leftovers.holds(change.path)]
        corrections = [
            f"{entry}\t{change.path}"
            for change in found
            if (entry := self._entry(change, work)) != change.new
        ]
        if not corrections:
            return tree
        with scratch_index(self.git) as git:
            git.run("read-tree", tree)
            git.feed("update-index", "-z", "--index-info", records=corrections)
            return git.line("write-tree")

    def history(self, heads: Sequence[str]) -> list[str]:
        """What stands for each head, once no commit since the initial one holds a leftover."""
        if not self.leftovers or set(heads) <= {self.initial}:
            return list(heads)
        listing = self.git.run(
            *("rev-list", "--topo-order", "--reverse", "--no-commit-header", "--format=%H %T %P"),
            *(*heads, f"^{self.initial}", "--"),
        )
        rewritten: dict[str, str] = {}
        for commit, old_tree, *old_parents in map(str.split, listing.splitlines()):
            tree = self.tree(old_tree)
            parents = list(dict.fromkeys(rewritten.get(parent, parent) for parent in old_parents))
            if (tree, parents) != (old_tree, old_parents):
                emptied = len(parents) == 1 and tree == self.git.tree_id(parents[0])
                rewritten[commit] = parents[0] if emptied else self._rewrite(commit, tree, parents)
        return [rewritten.get(head, head) for head in heads]

    def _entry(self, change: Change, work: Sequence[str]) -> str:
        """The entry that a path would have if only the command had run."""
        if self.leftovers.holds(change.path):
            return change.old
        left = self.leftovers.edited.get(change.path)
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

    def _rewrite(self, commit: str, tree: str, parents: Sequence[str]) -> str:
        headers, _, message = self.git.run("cat-file", "commit", commit).partition("\n\n")
        links = f"tree {tree}\n" + "".join(f"parent {parent}\n" for parent in parents)
        text = links + STALE_HEADERS.sub("", headers + "\n") + "\n" + message
        return self.git.line("hash-object", "-t", "commit", "-w", "--stdin", stdin=text)


@dataclass(frozen=True)
class _Hunk:
    replaced: range
    lines: list[str]


def without_setup(original: str, prepared: str, final: str) -> str:
    """A file that both setup and the command edited, with the command's edits alone.

    `git merge-file` will not do: it calls edits of neighbouring lines a conflict, and two appends are that.
    Where both changed the same lines, the command's version stands.
    """
    lines = _lines(prepared)
    work = _hunks(lines, _lines(final))
    touched = {number for hunk in work for number in hunk.replaced}
    undo = [
        hunk
        for hunk in _hunks(lines, _lines(original))
        if hunk not in work and (not hunk.lines or touched.isdisjoint(hunk.replaced))
    ]
    dropped = touched.union(*(hunk.replaced for hunk in undo))
    slots = [[] if number in dropped else [line] for number, line in enumerate(lines)] + [[]]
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
        lines = new[new_start:new_stop]
        if stop - start == len(lines):  # Line for line, so that each can be undone alone.
            hunks += [_Hunk(range(at, at + 1), [line]) for at, line in enumerate(lines, start)]
        else:
            hunks.append(_Hunk(range(start, stop), lines))
    return hunks


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _is_inside(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")
