"""The user's repository. We add objects and refs to it, and only ever read its checkout."""

import fcntl
import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestra.errors import GitError, InvalidInput, did_you_mean
from orchestra.locks import opened
from orchestra.workers.git import branches, copying, diffs, durability, lfs, remotes
from orchestra.workers.git.command import Git, file_errors, is_known, is_object_id, printable

log = logging.getLogger("orchestra.git")

_IDENTITY_REF = f"{durability.OUR_REFS}identity"
_FIRST_DEEPENING = 32


@dataclass(frozen=True)
class Repository:
    root: Path
    common_dir: Path

    @classmethod
    def find(cls, directory: str | os.PathLike[str]) -> "Repository | None":
        """The repository that a directory is in, or None if it is in none."""
        if not os.path.isdir(directory):
            raise InvalidInput(f"{os.fspath(directory)!r} is not a directory. Give one that exists.")
        git = Git(Path(directory).resolve())
        try:
            found = git.line("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
        except GitError as error:
            if "not a git repository (or any" in str(error):
                return None
            if "must be run in a work tree" in str(error):
                raise InvalidInput(
                    f"{git.directory} is a bare repository or a .git folder. Use a checkout of it."
                ) from error
            raise
        if not found.startswith("/"):  # An old git echoes the option that it does not know.
            raise GitError("This git is too old. Install git 2.34 or newer.")
        root, _, common_dir = found.partition("\n/")
        return cls(Path(root), Path("/", common_dir))

    @classmethod
    def find_if_there(cls, directory: str | os.PathLike[str]) -> "Repository | None":
        """`find`, for a stored path, which may be gone or another machine's."""
        return cls.find(directory) if os.path.isdir(directory) else None

    @property
    def git(self) -> Git:
        return Git(self.root)

    def resolve(self, revision: str) -> str:
        """The full id of the commit that a revision names."""
        if self._is_loose(revision):
            return revision
        try:
            commit = self.git.commit_id(revision)
        except GitError as error:  # Such as `@{upstream}` where there is none.
            raise InvalidInput(f"Cannot resolve the revision {revision!r}. {error}") from error
        if commit:
            return commit
        names = self.git.run(
            "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes"
        ).split()
        if not names and not self.has("HEAD"):
            raise InvalidInput(f"The repository {self.root} has no commit yet. Make a first commit.")
        hint = did_you_mean(revision, names) or " Name a branch, a tag or a commit."
        raise InvalidInput(f"{revision!r} is not a commit in {self.root}.{hint}")

    def current_branch(self) -> str | None:
        return self.git.line("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)).removeprefix("refs/heads/") or None

    def identity(self, commit: str) -> str:
        """The first-parent root commit, which is the same in every clone that was never shallow.

        A shallow clone has only its oldest commit. It keeps that identity when it is deepened.
        """
        git = self.git.with_variables(GIT_NO_REPLACE_OBJECTS="1")
        oldest = git.line("rev-list", "--first-parent", "--max-parents=0", "--end-of-options", commit, "--")
        is_cut, known = oldest in self._shallow_commits(), self.ref(_IDENTITY_REF)
        if known and (is_cut or self.are_related([known, commit])):
            return known
        if is_cut:
            self.keep(_IDENTITY_REF, oldest)
        return oldest

    @property
    def is_shallow(self) -> bool:
        return bool(self._shallow_commits())

    def are_related(self, commits: Sequence[str]) -> bool:
        """Whether they all have an ancestor in common, as far as this clone's history goes."""
        return bool(self.git.line("merge-base", "--octopus", "--end-of-options", *commits, ok=(0, 1)))

    def connect(self, remote: str | None, commits: Sequence[str]) -> bool:
        """`are_related`, after a shallow clone has fetched the history that it takes to tell."""
        depth = _FIRST_DEEPENING
        while not self.are_related(commits):
            if not (boundary := self._boundary(commits)):
                return self.are_related(commits)  # Another worker may just have fetched the rest.
            if remote is None:
                raise GitError(
                    f"The shallow clone {self.root} lacks the history that joins "
                    f"{' and '.join(commit[:12] for commit in commits)}. "
                    "Run `git fetch --unshallow` there, or start the worker with --remote."
                )
            self._deepen(remote, boundary, depth)
            if self._boundary(commits) == boundary and not self.are_related(commits):
                raise GitError(
                    f"The remote has no more history than the shallow clone {self.root}, which needs it to "
                    "merge. Run `git fetch --unshallow` with a remote that has it."
                )
            depth *= 4
        return True

    def _shallow_commits(self) -> set[str]:
        with file_errors("read the list of shallow commits"):
            try:
                return set((self.common_dir / "shallow").read_text().split())
            except FileNotFoundError:
                return set()

    def _boundary(self, commits: Sequence[str]) -> list[str]:
        """The commits in their history whose parents were left out."""
        oldest = self.git.run("rev-list", "--max-parents=0", "--end-of-options", *commits, "--").split()
        # Git may also list a first commit as shallow.
        return [
            commit
            for commit in sorted(self._shallow_commits().intersection(oldest))
            if self.git.parents(commit)
        ]

    def _deepen(self, remote: str, boundary: Sequence[str], depth: int) -> None:
        # Git fails rather than waits when two fetches change the list of shallow commits.
        with file_errors("lock the repository"), opened(self.common_dir / "objects") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._shallow_commits().issuperset(boundary):
                remotes.deepen(self.git, remote, boundary, depth)

    def has(self, commit: str) -> bool:
        return self._is_loose(commit) or self.git.commit_id(commit) is not None

    def _is_loose(self, commit: str) -> bool:
        """For the commits of the last few tasks, which are asked about again and again, without a process."""
        return is_known(commit) and (self.common_dir / "objects" / commit[:2] / commit[2:]).is_file()

    def is_ancestor(self, a: str, b: str) -> bool:
        """Whether `b` contains `a`. A commit contains itself."""
        return self.git.is_ancestor(a, b)

    def uncommitted(self, copied: Collection[str] = ()) -> list[str]:
        """The edited and untracked paths in the user's checkout, less those that these globs would copy."""
        return sorted(
            {
                printable(path)
                for state, path in self.git.status()
                if not any(copying.carries(pattern, path, is_tracked=state != "??") for pattern in copied)
            }
        )

    def keep(self, ref: str, commit: str) -> None:
        """Point a ref under refs/orchestra/ at a commit. Both are on disk when this returns."""
        durability.keep(self.git, self.common_dir, ref, commit)

    def ref(self, ref: str) -> str | None:
        return self.git.commit_id(ref)

    def point_branch(self, name: str, commit: str) -> None:
        """Make a branch contain a commit, by creating it or by a fast-forward."""
        branches.point_branch(self.git, name, commit)

    def diff(self, old: str, new: str, paths: Sequence[str] = ()) -> str:
        return diffs.diff(self.git, old, new, paths)

    def diffstat(self, old: str, new: str) -> diffs.Diffstat:
        return diffs.diffstat(self.git, old, new)

    def require_remote(self, name: str) -> None:
        if name not in (names := self.git.run("remote").split()):
            hint = did_you_mean(name, names) or " Add it with `git remote add`."
            raise InvalidInput(f"{self.root} has no remote of that name.{hint}")

    def resolve_shared(self, remote: str, revision: str) -> str:
        """A revision as every clone sees it: a branch or a tag that the remote has is read from there."""
        commit = revision if is_object_id(revision) else None
        if not commit and revision != "HEAD":
            commit = remotes.look_up(self.git, remote, revision.removeprefix(f"{remote}/"), remotes.TIMEOUT)
        if commit is None:
            return self.resolve(revision)
        if not self.has(commit):
            return self.fetch(remote, commit)
        self.complete(remote, commit)
        return commit

    def complete(self, remote: str, commit: str) -> None:
        """Fetch the LFS files of a commit that is already here, since a plain `git fetch` leaves them out."""
        try:
            lfs.download(self.git, remote, commit, remotes.TIMEOUT)
        except GitError as error:  # They may be on another remote. If not, the checkout fails.
            log.warning("%s", error)

    def push(self, remote: str, commit: str, ref: str, timeout: float = remotes.TIMEOUT) -> None:
        """Its LFS files go first, so that the remote never has a pointer without its file."""
        commit = self.resolve(commit)
        if lfs.may_be_used(self.root, self.common_dir):
            lfs.upload(self.git, remote, commit, timeout)
        remotes.push(self.git, remote, commit, ref, timeout)

    def fetch(self, remote: str, ref_or_commit: str, timeout: float = remotes.TIMEOUT) -> str:
        """Fetch and keep a commit with its LFS files, and return its id.

        A ref of ours keeps its name. Anything else goes under refs/orchestra/fetched/<commit>.
        """
        name = ref_or_commit
        commit = name if is_object_id(name) else remotes.look_up(self.git, remote, name, timeout)
        if commit is None:
            raise GitError(f"The remote has no {name!r}. Push it there first.")
        remotes.download(self.git, remote, commit, timeout)
        ref = name if name.startswith(durability.OUR_REFS) else f"{durability.OUR_REFS}fetched/{commit}"
        if (held := self.ref(ref)) and not self.is_ancestor(held, commit):
            raise GitError(f"{ref} holds commits here that the remote's lacks. Fetch {commit} by its id.")
        self.keep(ref, commit)
        lfs.download(self.git, remote, commit, timeout)
        return commit
