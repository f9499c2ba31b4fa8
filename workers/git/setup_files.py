"""What `copy` and `setup` left in a tree, which is not part of the work."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from orchestra.workers.git.command import Git

# Git tries every pattern on every file, so a folder with more leftovers than this gets a single one.
MAX_PATTERNS_IN_FOLDER = 500


@dataclass(frozen=True)
class SetupFiles:
    # What is never work: ignored files, copied files, and nested repositories, which end in a slash.
    # They are listed one by one, since the command may add work of its own beside them.
    untracked: list[str] = field(default_factory=list)
    # The other new files, each with its entry. One that the command edits becomes its work.
    created: dict[str, str] = field(default_factory=dict)
    # Each tracked path that they changed, with the entry that they left.
    edited: dict[str, str] = field(default_factory=dict)
    # Ignore patterns for the untracked files that the repository does not ignore already.
    patterns: str = ""

    def __bool__(self) -> bool:
        return bool(self.untracked or self.created or self.edited)

    def holds(self, path: str) -> bool:
        """Whether a path is one of the untracked leftovers."""
        return path in self._files or f"{path}/".startswith(self._repositories)

    @cached_property
    def _files(self) -> frozenset[str]:
        return frozenset(self.untracked)

    @cached_property
    def _repositories(self) -> tuple[str, ...]:
        return tuple(path for path in self.untracked if path.endswith("/"))


def ignore_patterns(git: Git, untracked: Iterable[str], visible: Container[str] = ()) -> str:
    """An ignore file that hides these paths. The `visible` are hidden only with a whole folder."""
    paths = list(untracked)
    if len(paths) > MAX_PATTERNS_IN_FOLDER:
        whole = set(git.records("ls-files", "-z", "--others", "--directory", "--exclude-standard"))
        tops = [next((top for top in _folders(path) if top in whole), path) for path in paths]
        sizes = Counter(tops)
        chosen = zip(tops, paths, strict=True)
        paths = sorted({top if sizes[top] > MAX_PATTERNS_IN_FOLDER else path for top, path in chosen})
    return as_patterns(path for path in paths if path not in visible)


def as_patterns(paths: Iterable[str]) -> str:
    # An ignore file has no way to spell a line break.
    return "".join(
        "/" + re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)) + "\n" for path in paths
    )


def _folders(path: str) -> list[str]:
    return [path[: slash.end()] for slash in re.finditer("/", path)]
