"""One attempt's tree: create, copy, begin_work, then commit or save, and remove."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestra.errors import GitError
from orchestra.workers.git import admin, copying, environment, merging, snapshot, submodules
from orchestra.workers.git.command import Git, file_errors, is_object_id, printable, without_location
from orchestra.workers.git.committing import commit_work
from orchestra.workers.git.durability import flush
from orchestra.workers.git.manifest import Manifest
from orchestra.workers.git.repository import Repository


@dataclass(frozen=True)
class Resume:
    """An earlier attempt's `start`, and the commit that its `save` returned."""

    start: str
    saved: str


class Worktree:
    is_clone = False

    def __init__(self, repository: Repository, folder: str | os.PathLike[str]) -> None:
        self.repository = repository
        self.folder = Path(folder).resolve()
        self.path = self.folder / "tree"
        self._manifest = Manifest(
            str(repository.root), str(repository.common_dir), admin.new_name(), self.is_clone
        )
        self._removed = self.folder / "checkout.removed"
        self._excludes = self.folder / "checkout.excludes"
        self._user_excludes = ""
        # The paths that `create` left in conflict.
        self.conflicts: list[str] = []
        self._reload()

    @classmethod
    def recover(cls, folder: str | os.PathLike[str]) -> "Worktree | None":
        """The tree that another process began in a folder, if one did."""
        from orchestra.workers.git.clone import Clone

        if (manifest := Manifest.read(Path(folder))) is None:
            return None
        repository = Repository(Path(manifest.root), Path(manifest.common_dir))
        return (Clone if manifest.is_clone else cls)(repository, folder)

    @property
    def start(self) -> str | None:
        return self._manifest.start or None

    @property
    def is_resumed(self) -> bool:
        return self._manifest.initial != self._manifest.start

    @property
    def git_folders(self) -> tuple[Path, ...]:
        """Where a commit in this tree writes."""
        return self.repository.common_dir, self._admin

    @file_errors("create the worktree")
    def create(
        self, base: str, parents: Sequence[str], resume: Resume | None = None, keep_conflicts: bool = False
    ) -> str:
        """Check out the base merged with every parent, or an earlier attempt's work, and return `start`."""
        if self._reload():
            raise GitError(f"{self.folder} has had a worktree. Give each attempt a folder of its own.")
        wanted = [resume.saved] if resume else [base, *parents]
        commits = [name if is_object_id(name) else self.repository.resolve(name) for name in wanted]
        initial, *others = merging.independent(self.repository.git, commits)
        initial = self.repository.resolve(initial)
        self._record(self._manifest)  # First, so that `remove` finds whatever follows.
        self._register(initial)
        self._git.run("reset", "--quiet", "--hard")
        if others:
            initial = merging.merge(self._git, others, keep_conflicts)
        self._finish_checkout(initial)
        start = self.repository.resolve(resume.start) if resume else initial
        self._record(replace(self._manifest, start=start, initial=initial))
        if keep_conflicts and parents:
            self.conflicts = merging.conflicts_kept(self.repository.git, start, [base, *parents])
        return start

    def markers_left(self, commit: str) -> list[str]:
        return merging.with_markers(self.repository.git, commit, self.conflicts) if self.conflicts else []

    @file_errors("copy into the worktree")
    def copy(self, globs: Sequence[str]) -> list[str]:
        """Copy from the user's checkout. A glob that matches nothing is no error, and is returned."""
        self._require(self.start, "create")
        return copying.copy(self.repository.root, self.path, globs)

    @file_errors("prepare the worktree")
    def begin_work(self) -> None:
        """Note what `copy` and setup left, so that it is never taken for work."""
        self._require(self.start, "create")
        if self._manifest.working:
            raise GitError(f"Work in {self.path} has begun. Beginning again would take it for leftovers.")
        # What setup staged or committed is left over too.
        self._move_head(self._manifest.initial)
        leftovers = snapshot.find_leftovers(self._git, self._admin, self._manifest.initial)
        states = self._submodule_states()
        self._record(replace(self._manifest, working=True, leftovers=leftovers, submodules=states))
        self._write_excludes()

    @file_errors("prepare the worktree")
    def environment(self, base_env: Mapping[str, str]) -> dict[str, str]:
        """The environment for setup, the command and the check. It may be made before `begin_work`."""
        self._require(self.start, "create")
        # The task's own PATH need not have git on it.
        git = replace(self._git, inherited={**base_env, "PATH": os.environ.get("PATH", os.defpath)})
        self._user_excludes = environment.user_excludes(git)
        self._write_excludes()
        config = self.folder / "checkout.config"
        environment.write_task_config(config, self._excludes)
        # Conditional, so that it does not reach other repositories that the task uses or makes.
        include = {f"includeIf.gitdir:**/{self._manifest.name}.path": str(config)}
        return environment.add_settings(
            without_location(base_env), include | environment.missing_identity(git)
        )

    @file_errors("commit the work")
    def commit(self, message: str) -> str:
        """Fix the work as a commit that descends from `start`, and leave HEAD and the index there."""
        self._require(self._manifest.working, "begin_work")
        if not self._manifest.commit:
            files = self._snapshot()
            commit = self._commit_files(files, message)
            self._record(replace(self._manifest, commit=commit, unsaveable=self._unsaveable(files)))
            self._move_head(commit)
            self._hide_edited_leftovers()
        return self._manifest.commit

    @file_errors("save the work")
    def save(self, ref: str, message: str) -> str | None:
        """Put the work under a ref, durably, and return its commit. None if there is no work.

        Once `remove` has begun, this writes nothing and returns what the ref holds.
        """
        if self._is_gone():
            return self.repository.ref(ref)
        if not self._manifest.working:
            return None
        if not self.path.is_dir() and (saved := self.repository.ref(ref)):
            return saved  # From when the files were still there, so it holds more than a new save could.
        commit = self._manifest.commit or self._commit_unfinished(message)
        if self._is_gone():  # Another process removed files as we read them. It had saved them first.
            return self.repository.ref(ref)
        if commit == self.start:
            return None
        self.repository.keep(ref, commit)
        return commit

    @file_errors("inspect the worktree")
    def unsaveable(self) -> list[str]:
        """The paths in the tree that hold work which no ref can. The tree must stay if there are any."""
        if self._is_gone() or not self._manifest.working or not self.path.is_dir():
            return []
        return self._manifest.unsaveable if self._manifest.commit else self._unsaveable(self._snapshot())

    @file_errors("remove the worktree")
    def remove(self) -> None:
        if self._reload():
            # Without this mark, a save after a crash here would take the missing files for deletions.
            with contextlib.suppress(FileNotFoundError):
                self._removed.touch()
            flush(self.folder)
        admin.remove(self._admin, self.path)

    @property
    def _admin(self) -> Path:
        return self.repository.common_dir / "worktrees" / self._manifest.name

    @property
    def _git(self) -> Git:
        return Git.at(self.path, self._admin).with_settings("core.sparseCheckout=false")

    def _register(self, commit: str) -> None:
        admin.create(self._admin, self.path, commit)

    def _finish_checkout(self, commit: str) -> None:
        submodules.check_out(self.repository, self._git)

    def _move_head(self, commit: str) -> None:
        admin.move_head(self._git, self._admin, commit)

    def _submodule_states(self) -> dict[str, submodules.State]:
        return submodules.begin_work(self.repository, self._git)

    def _keep_submodule_commits(self) -> None:
        submodules.keep_commits(self.repository, self._git, self._manifest.submodules)

    def _reload(self) -> bool:
        """Catch up with other processes. False if there is no manifest."""
        found = Manifest.read(self.folder)
        self._manifest = found or self._manifest
        return found is not None

    def _record(self, manifest: Manifest) -> None:
        self._refuse_if_removed()
        manifest.write(self.folder)
        self._manifest = manifest

    def _is_gone(self) -> bool:
        return not self._reload() or self._removed.exists()

    def _require(self, reached: object, step: str) -> None:
        self._refuse_if_removed()
        if not reached:
            raise GitError(f"The worktree {self.path} is not ready. Call {step}() first.")

    def _refuse_if_removed(self) -> None:
        if self._removed.exists():
            raise GitError(f"The worktree {self.path} has been removed.")

    def _write_excludes(self) -> None:
        self._excludes.write_bytes(os.fsencode(self._user_excludes + self._manifest.leftovers.patterns))

    def _hide_edited_leftovers(self) -> None:
        """Setup's edits are still in the files, and a check may insist on a clean tree."""
        if edited := self._manifest.leftovers.edited:
            tracked = edited.keys() & self._git.records("ls-files", "-z")
            self._git.feed("update-index", "--assume-unchanged", "-z", "--stdin", records=tracked)

    def _snapshot(self) -> snapshot.Snapshot:
        return snapshot.take(self._git, self._admin, self._manifest.initial, self._manifest.leftovers)

    def _unsaveable(self, files: snapshot.Snapshot) -> list[str]:
        replaced = ["."] if (self.path / ".git").is_dir() else []  # By a `git init` of the command's.
        return sorted(map(printable, {*self._stranded(files.gitlinks), *files.omitted, *replaced}))

    def _stranded(self, gitlinks: Sequence[str]) -> list[str]:
        """Where work lies in a repository that goes with the tree."""
        return submodules.unsaveable(self.repository, self._git, gitlinks, self._manifest.submodules)

    def _commit_unfinished(self, message: str) -> str:
        if self.path.is_dir():
            return self._commit_files(self._snapshot(), message)
        if not self._admin.is_dir():
            return self._manifest.initial
        # The files are gone, but the commits are not.
        git = Git.at(self.folder, self._admin)
        return commit_work(git, self._admin, self._manifest, None, message)

    def _commit_files(self, files: snapshot.Snapshot, message: str) -> str:
        self._keep_submodule_commits()
        return commit_work(self._git, self._admin, self._manifest, files.tree, message)
