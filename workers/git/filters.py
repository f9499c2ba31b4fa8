"""Running the user's filters, such as LFS and git-crypt, on what a sandboxed task wrote.

A sandbox has neither their programs' settings nor their keys, so its files are plain. The filters run in
the user's own checkout, where a relative path cannot name a program of the task's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestra.workers.git.command import Git
from orchestra.workers.git.repository import Repository

# Enough to tell a file's encrypted form, or its LFS pointer, from new content.
_HEADER_BYTES = 22


@dataclass(frozen=True)
class Filters:
    repository: Repository
    # Our git, and its folder.
    git: Git
    folder: Path
    initial: str
    # Those that the user has configured.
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
