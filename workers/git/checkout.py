"""A private checkout: create, copy, begin_work, then commit or save, and remove.

It has git folders of its own (`git_folders`), so nothing that git does in it reaches the user's repository.
Its files may have been another checkout's before (`reuse`).
For a sandboxed one, our git runs in a sandbox too, since a service that setup started could swap a folder
for a symlink at any moment.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from orchestra.errors import GitError, SandboxUnavailable, listing
from orchestra.workers.git import (
    config,
    copying,
    git_folders,
    secrets,
    snapshot,
    submodules,
    untrusted_files,
    upgrade,
)
from orchestra.workers.git.command import Git, file_errors, printable, without_location
from orchestra.workers.git.diffs import staged_gitlinks
from orchestra.workers.git.durability import flush
from orchestra.workers.git.final_state import FinalState, FinalStateReader
from orchestra.workers.git.manifest import Manifest
from orchestra.workers.git.repository import Repository
from orchestra.workers.git.reuse import TREE, Reuse, Tree
from orchestra.workers.git.snapshot import as_patterns
from orchestra.workers.git.work import to_resume
from orchestra.workers.process import bwrap

_SANDBOX_SECONDS = 900.0
_IDENTITY = ("GIT_AUTHOR_", "GIT_COMMITTER_")
_STALE_LOCKS = ("index.lock", "HEAD.lock", "ORIG_HEAD.lock")
_SETTINGS = (
    *("core.commitGraph=false", "core.multiPackIndex=false", "pack.writeReverseIndex=false"),
    "core.logAllRefUpdates=false",
)


@dataclass(frozen=True)
class Resume:
    """An earlier attempt's `start`, and the commit that its `save` returned."""

    start: str
    saved: str


class Checkout:
    def __init__(
        self,
        repository: Repository,
        folder: str | os.PathLike[str],
        sandboxed: bool = False,
        reuse: Reuse | None = None,
    ) -> None:
        self.repository = repository
        self.folder = Path(folder).resolve()
        self.tree = Tree.of(self.folder)
        self._reuse = reuse
        # The task's git folder.
        self.git_dir = self.folder / git_folders.TASK_GIT
        self._ours = self.folder / git_folders.WORKER_GIT
        self._manifest = Manifest(str(repository.root), str(repository.common_dir), sandboxed)
        self._removed = self.folder / "checkout.removed"
        self._copied: set[str] = set()
        self._cloned: dict[str, submodules.State] = {}
        # Whether the next run may have its kept folders. Not after a failure, which may have harmed them.
        self.passes_environment = False
        # Set by `commit`: copies of secret files, which it deleted.
        self.left_out: list[str] = []
        self._reload()

    @classmethod
    def recover(cls, folder: str | os.PathLike[str]) -> Self | None:
        """The checkout that another process began in a folder, if one did."""
        if (manifest := Manifest.read(Path(folder))) is None:
            return None
        return cls(Repository(Path(manifest.root), Path(manifest.common_dir)), folder)

    @property
    def path(self) -> Path:
        return self.tree.path

    @property
    def start(self) -> str | None:
        return self._manifest.start or None

    @property
    def is_resumed(self) -> bool:
        return self._manifest.initial != self._manifest.start

    @property
    def is_sandboxed(self) -> bool:
        return self._manifest.sandboxed

    @property
    def borrowed(self) -> list[Path]:
        """The folders of objects that its git reads."""
        return git_folders.borrowed(self.repository.common_dir / "objects")

    @file_errors("create the checkout")
    def create(self, start: str | Resume) -> str:
        """Check out a commit, or an earlier attempt's work, and return `start`."""
        if self._reload():
            raise GitError(f"{self.folder} has had a checkout. Give each attempt a folder of its own.")
        if isinstance(start, Resume):
            initial = to_resume(self.repository.git, self.repository.resolve(start.saved))
            start = self.repository.resolve(start.start)
        else:
            initial = start = self.repository.resolve(start)
        self._record(self._manifest)  # First, so that `remove` finds whatever follows.
        if self._reuse:
            self.tree = Tree.take(self.folder, self.repository, self.is_sandboxed, self._reuse)
        settings = git_folders.create(self.repository, self.folder, initial, self.is_sandboxed)
        # What a partial clone has to fetch for this goes where the next checkout finds it.
        shared = self._plain_git.with_variables(
            GIT_OBJECT_DIRECTORY=str(self.repository.common_dir / "objects")
        )
        self.tree.check_out(shared, self._ours / "index", initial, settings)
        self.tree.kept.put_back(self._plain_git)
        # In a sandbox they stay empty: `.gitmodules` could name any repository that the user can fetch.
        if not self.is_sandboxed:
            submodules.check_out(self.repository, self._git)
            if self._reuse and self._reuse.purpose and (self.path / ".gitmodules").exists():
                self._cloned = {one: submodules.stamps(self.path / one) for one in staged_gitlinks(self._git)}
        self._reset_task_git(initial)
        self._record(replace(self._manifest, start=start, initial=initial))
        return start

    @file_errors("copy into the checkout")
    def copy(self, globs: Sequence[str]) -> list[str]:
        """Copy from the user's checkout. A glob that matches nothing is no error, and is returned."""
        self._require(self.start, "create")
        copied = copying.copy(self.repository.root, self.path, globs)
        self._copied.update(*copied.values())
        self._manifest = replace(
            self._manifest, secrets=self._manifest.secrets | secrets.read(self.repository, copied.values())
        )
        return [glob for glob in globs if glob not in copied]

    @file_errors("prepare the checkout")
    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """The environment for setup, the work and the check."""
        self._require(self.start, "create")
        env = without_location(base)
        return env if self.is_sandboxed else config.private_global(self.folder / "global.gitconfig", env)

    def digest_of(self, globs: Sequence[str]) -> str:
        """Of the tracked or copied files that match: as checked out, and after `commit` as committed."""
        git = self._git.with_variables(GIT_LITERAL_PATHSPECS="0")
        found = git.records("ls-files", "-z", "--stage", "--", *(f":(glob){glob}" for glob in globs))
        root, copied = self.repository.root, sorted(self._copied)
        wanted = [root / path for path in copied if any(copying.covers(glob, path) for glob in globs)]
        found += [f"{path} {path.lstat().st_mtime_ns}" for path in wanted if os.path.lexists(path)]
        return hashlib.sha256(os.fsencode("\0".join(found))).hexdigest() if found else ""

    @file_errors("keep what the setup made")
    def remember_setup(self, inputs: str | None) -> str | None:
        """After a setup. If it cannot be repeated without running it, this returns what it did."""
        kept, tree = self.tree.kept, self.tree
        if not (self._reuse and self._reuse.purpose) or (changed := tree.changed()) is None:
            return "ran in a checkout that cannot be reused"
        kept.notice(filter(tree.is_new, changed))
        if inputs is None:
            return None
        untouched = {
            path for path, then in self._cloned.items() if submodules.stamps(self.path / path) == then
        }
        changed = [path for path in changed if path not in self._copied and path not in untouched]
        if edited := [printable(path) for path in changed if not tree.is_new(path)]:
            return f"edited {listing(edited)}"
        if not kept.remember_setup(inputs, changed, self._copied):
            return (
                f"left too much to copy outside the kept folders, in {listing(list(map(printable, changed)))}"
            )
        return None

    @file_errors("prepare the checkout")
    def begin_work(self, is_as_created: bool = False) -> None:
        """Note what `copy` and setup left, so that it is not taken for work."""
        self._require(self.start, "create")
        if self._manifest.working:
            raise GitError(f"Work in {self.path} has begun. Beginning again would treat it as setup files.")
        initial = self._manifest.initial
        self._remove_pipes_and_lock()
        changed, kept = [] if is_as_created else self.tree.changed(), self.tree.kept
        setup_files = snapshot.find_setup_files(
            self._git, self._ours, initial, self._copied, kept.folders, changed
        )
        if not self.is_sandboxed:
            states = submodules.begin_work(self.repository, self._git)
        elif changed == []:
            states = {}
        else:
            states = {path: submodules.stamps(self.path / path) for path in staged_gitlinks(self._git)}
        self._record(replace(self._manifest, working=True, setup_files=setup_files, submodules=states))
        # What setup staged or committed is not the task's work either.
        untrusted_files.delete_in(self.git_dir / "logs", "HEAD")
        self._reset_task_git(initial, setup_files.patterns)

    @file_errors("prepare the checkout")
    def hide_setup_files(self, also: Sequence[str] = ()) -> None:
        """Have the task's git show a clean tree, on which a check may insist."""
        setup_files, git = self._manifest.setup_files, self._git
        if edited := {*setup_files.edited, *also}:
            tracked = edited.intersection(git.records("ls-files", "-z"))
            git.feed("update-index", "--assume-unchanged", "-z", "--stdin", records=tracked)
        folders = tuple(line[1:] for line in setup_files.patterns.split("\n") if line.endswith("/"))
        single = as_patterns(path for path in setup_files.created if not path.startswith(folders))
        self._reset_task_git(self._manifest.commit or self._manifest.initial, setup_files.patterns + single)

    @file_errors("commit the work")
    def commit(self, message: str, allowed: Sequence[str] = ()) -> str:
        """Record the work as a commit that descends from `start`, and make HEAD and the files match it.

        `allowed` are the globs of paths that need not keep the rules of `commit_rules`.
        """
        self._require(self._manifest.working, "begin_work")
        if self._manifest.commit:
            return self._manifest.commit
        state = self._read()
        state.require_committable()
        work, git = state.work, self._git
        commit = work.within_rules(work.result(message), allowed, message)
        everything = work.with_abandoned_commits(commit, message)
        self._export(everything)
        kept = state.unsaveable
        self._record(replace(self._manifest, commit=commit, everything=everything, unsaveable=kept))

        files = state.files
        if files:
            files.index.replace(self._ours / "index")
        self.left_out = state.scrubbed.copies
        if self.left_out:
            git.run("clean", "--quiet", "--force", "-x", "--", *self.left_out)
            git.run("rm", "--quiet", "--force", "--ignore-unmatch", "--", *self.left_out)
        if not files or files.is_sparse or not files.tree == work.tree == git.tree_id(commit):
            git.run("read-tree", "--reset", work.tree)
            if git.tree_id(commit) != work.tree:
                git.run("read-tree", "--reset", "-u", work.tree, commit)
            self._restore_skipped()
            git.run("update-index", "-q", "--ignore-submodules", "--refresh", ok=(0, 1))
        self.hide_setup_files(also=state.scrubbed.filtered)
        return commit

    @file_errors("save the work")
    def save(self, ref: str, message: str, accepted: bool = False) -> str | None:
        """Put the work under a ref, durably, and return its commit. None if there is nothing to save.

        If the work was `accepted`, only commits that it lacks need saving.
        Once `remove` has begun, this writes nothing and returns what the ref holds.
        """
        if self._is_gone():
            return self.repository.ref(ref)
        if not self._manifest.working:
            return None
        if not self.path.is_dir() and (saved := self.repository.ref(ref)):
            return saved  # From when the files were still there, so it holds more than a new save could.
        commit = self._manifest.everything or self._manifest.commit
        if not commit:
            self._export(commit := self._read().work.saved(message))
        elif not self.repository.has(commit):  # The user has pruned it, while no ref held it.
            self._export(commit)
        if self._is_gone():  # Another process removed files as we read them. It had saved them first.
            return self.repository.ref(ref)
        if commit == (self._manifest.commit if accepted else self.start):
            return None
        self.repository.keep(ref, commit)
        return commit

    @file_errors("inspect the checkout")
    def unsaveable(self) -> list[str]:
        """The paths in the tree that hold work which no ref can. The tree must stay if there are any."""
        if self._is_gone() or not self._manifest.working or not self.path.is_dir():
            return []
        return self._manifest.unsaveable if self._manifest.commit else self._read().unsaveable

    @file_errors("remove the checkout")
    def release(self) -> None:
        """Give up the files, which another checkout may then have."""
        if self._reload() and not self._removed.exists():
            # Without this mark, a save after a crash here would take the missing files for deletions.
            with contextlib.suppress(FileNotFoundError):
                self._removed.touch()
            flush(self.folder)
        tree, self.tree = self.tree, Tree(self.folder)
        if os.path.lexists(self.folder / TREE):
            tree.release(self.folder, bool(self._copied), self.passes_environment)

    @file_errors("remove the checkout")
    def remove(self) -> None:
        self.release()
        for path in (self.git_dir, self._ours):
            untrusted_files.delete(path)
        if self._manifest.name:
            upgrade.unregister(self.repository, self._manifest)

    @property
    def _plain_git(self) -> Git:
        # A branch that the user has deleted and pruned since is no reason to fail.
        return Git.at(self.path, self._ours).with_settings(*_SETTINGS).with_variables(GIT_REF_PARANOIA="0")

    @property
    def _git(self) -> Git:
        git = self._plain_git.with_settings("core.sparseCheckout=false")
        if not self.is_sandboxed:
            return git
        try:
            launcher = bwrap.system_only(
                readable=[*self.borrowed, self.git_dir], writable=[self.path, self._ours]
            )
        except SandboxUnavailable as error:
            raise GitError(f"Cannot read {self.path}. {error}") from error
        names = {name: value for name, value in os.environ.items() if name.startswith(_IDENTITY)}
        return replace(git, inherited=names, launcher=launcher, default_timeout=_SANDBOX_SECONDS)

    def _read(self) -> FinalState:
        if self._manifest.name:
            upgrade.convert(self.repository, self.folder, self._manifest)
        has_files = self.path.is_dir()
        with contextlib.ExitStack() as stack:
            if not has_files:  # The commits outlive the files.
                self.path.mkdir()
                stack.callback(self.path.rmdir)
            self._remove_pipes_and_lock()
            reader = FinalStateReader(self.repository, self.folder, self._manifest, self._git, self._export)
            if has_files:
                return reader.read(self.tree.changed())
            outside = replace(self._plain_git, directory=self.folder)
            return reader.read_commits(outside.with_variables(GIT_WORK_TREE=str(self.folder)))

    def _export(self, commit: str) -> None:
        if not self.is_sandboxed:
            git_folders.export_lfs(self.folder, self.repository)
        # No file of the tree is read, so this needs no sandbox.
        git = replace(self._plain_git, directory=self.folder)
        git_folders.export(git, self.repository, commit, self._manifest.initial)

    def _restore_skipped(self) -> None:
        """Bring back what the task's own sparse checkout took away, so that the check sees it."""
        records = self._git.records("ls-files", "-z", "-t")
        if not (skipped := [record[2:] for record in records if record.startswith("S")]):
            return
        setting = self._plain_git.config(r"^core\.sparsecheckout$", "--type=bool")
        if "true" in setting.values() and (self._ours / "info/sparse-checkout").exists():
            return
        self._git.feed("update-index", "--no-skip-worktree", "-z", "--stdin", records=skipped)
        missing = [path for path in skipped if not os.path.lexists(self.path / path)]
        self._git.feed("checkout-index", "--index", "-z", "--stdin", records=missing)

    def _reset_task_git(self, commit: str, patterns: str = "") -> None:
        """Detach the task's HEAD at a commit, and give it our index. No file of the tree changes."""
        self.git_dir.mkdir(exist_ok=True)
        for name in _STALE_LOCKS:
            (self.git_dir / name).unlink(missing_ok=True)
        if not os.path.lexists(self.path / ".git"):
            self._put(self.path / ".git", os.fsencode(f"gitdir: {self.git_dir}\n"))
        self._put(self.git_dir / "HEAD", f"{commit}\n".encode())
        self._put(self.git_dir / "excludes", (self._ours / "excludes").read_bytes() + os.fsencode(patterns))
        # Keep the index's mtime, which git uses to find entries that may be stale.
        draft = self.folder / "checkout.draft"
        shutil.copy2(self._ours / "index", draft)
        draft.replace(self.git_dir / "index")

    def _put(self, path: Path, content: bytes) -> None:
        """Write by renaming, which replaces a symlink where a write would follow it."""
        draft = self.folder / "checkout.draft"
        draft.write_bytes(content)
        draft.replace(path)

    def _remove_pipes_and_lock(self) -> None:
        if self.is_sandboxed:
            untrusted_files.remove_pipes(self.path)
            untrusted_files.remove_pipes(self.git_dir)
        (self._ours / "index.lock").unlink(missing_ok=True)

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
            raise GitError(f"The checkout {self.path} is not ready. Call {step}() first.")

    def _refuse_if_removed(self) -> None:
        if self._removed.exists():
            raise GitError(f"The checkout {self.path} has been removed.")
