"""The state in which a task left its checkout, and whether it can be committed."""

import contextlib
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestra.errors import listing
from orchestra.workers.git import secrets, snapshot, submodules
from orchestra.workers.git.command import Git, lines, printable
from orchestra.workers.git.commit_rules import WorkRefused
from orchestra.workers.git.config import UserConfig
from orchestra.workers.git.diffs import GITLINK, changes
from orchestra.workers.git.git_folders import TASK_GIT, WORKER_GIT, given_commits
from orchestra.workers.git.manifest import Manifest
from orchestra.workers.git.repository import Repository
from orchestra.workers.git.scrubbing import Filters, Scrubbed, Scrubber
from orchestra.workers.git.task_git import Commits, TaskGit
from orchestra.workers.git.work import Work


@dataclass(frozen=True)
class FinalState:
    work: Work
    scrubbed: Scrubbed
    unmerged: Sequence[str] = ()
    # The paths that hold work which no commit can.
    unstorable: Sequence[str] = ()
    # The files as they are. None if the tree was deleted.
    files: snapshot.Snapshot | None = None

    @property
    def unsaveable(self) -> list[str]:
        is_replaced = (self.work.git.directory / ".git").is_dir()  # By a `git init` of the task's.
        return [*["."] * is_replaced, *self.unstorable]

    def require_committable(self) -> None:
        task, filters = self.work.task, self.work.scrubber.filters
        if task.head and task.head != self.work.head:
            raise WorkRefused(f"Its HEAD names {task.head}, which is no commit in its checkout.")
        if command := task.unfinished:
            raise WorkRefused(f"It left a `git {command}` half finished. Finish it or abort it.")
        damaged = sorted(filters.damaged) if filters else []
        problems = {
            "It left conflicts in {}. Resolve them, and `git add` the files.": self.unmerged,
            "No commit can hold its changes in {}. Delete the `.git` of a repository that it made, so that "
            "the files are plain ones. Commit or undo changes inside a submodule.": self.unstorable,
            "Its commits move the submodule {}, but its files are still the old ones. "
            "Run `git submodule update`.": self._submodules_left_behind(),
            "It put a secret from a copied file into {}. Read it from that file when the code runs. "
            f"The saved work has {secrets.REMOVED.decode()} in its place.": self.scrubbed.leaks,
            "It edited {}, which a sandbox shows only encrypted or as an LFS pointer. "
            "Write the whole file again, or run the task without a sandbox.": damaged,
        }
        for text, paths in problems.items():
            if paths:
                raise WorkRefused(text.format(listing(list(map(printable, paths)))))

    def _submodules_left_behind(self) -> list[str]:
        """A merge does not update them, so committing the files would undo its change."""
        work = self.work
        if not (self.files and self.files.gitlinks and work.head and work.is_on_start):
            return []
        moved = {change.path for change in changes(work.git, work.scrubber.initial, work.tree)}
        return [
            change.path
            for change in changes(work.git, work.head, work.tree)
            if change.old.startswith(GITLINK) and change.new.startswith(GITLINK) and change.path not in moved
        ]


@dataclass(frozen=True)
class FinalStateReader:
    repository: Repository
    folder: Path
    manifest: Manifest
    # Ours, in the tree.
    git: Git
    export: Callable[[str], None]

    def read(self, changed: list[str] | None) -> FinalState:
        """`changed` are the paths at which the files may differ from our index. None is all of them."""
        task, commits, head = self._copy_commits()
        ours = self.folder / WORKER_GIT
        # Our own index knows which files need not be read again. Another process may be reading too.
        index = ours / f"index-{os.urandom(4).hex()}"
        with contextlib.suppress(FileNotFoundError):  # A folder from an earlier release has none.
            shutil.copy2(ours / "index", index)
        git = self.git.with_variables(GIT_INDEX_FILE=str(index))
        staged, unmerged = task.copy_index(git, head or self.manifest.initial)
        changed = None if changed is None or staged is None else [*changed, *staged]
        files = snapshot.take(git, ours, self.manifest.setup_files, changed)
        if not self.manifest.sandboxed:
            submodules.keep_commits(self.repository, git, self.manifest.submodules)
        work, scrubbed = self._work(self.git, task, commits, head, files.tree)
        unstorable = sorted(map(printable, {*files.omitted, *self._changed_submodules(git, files.gitlinks)}))
        return FinalState(work, scrubbed, unmerged, unstorable, files)

    def read_commits(self, git: Git) -> FinalState:
        """For a tree that was deleted. The work then uses `git`, which must not need that folder."""
        task, commits, head = self._copy_commits()
        return FinalState(*self._work(git, task, commits, head, git.tree_id(head or self.manifest.initial)))

    def _copy_commits(self) -> tuple[TaskGit, Commits, str | None]:
        task, manifest = TaskGit(self.folder / TASK_GIT, given_commits(self.folder)), self.manifest
        if not manifest.sandboxed and (cut := task.shallow):
            # A `git fetch --depth` of the task's brought these without their parents.
            with (self.folder / WORKER_GIT / "shallow").open("a") as shallow:
                shallow.write(lines(cut - self.repository.git.sizes(list(cut)).keys()))
        commits = task.copy_commits(self.git, manifest.initial, strict=manifest.sandboxed)
        if task.head in (None, manifest.initial):
            return task, commits, task.head
        return task, commits, (task.head and self.git.commit_id(task.head)) or manifest.initial

    def _work(
        self, git: Git, task: TaskGit, commits: Commits, head: str | None, tree: str
    ) -> tuple[Work, Scrubbed]:
        manifest, user, filters = self.manifest, self.repository.git, None
        if manifest.sandboxed:
            names = UserConfig.read(user).filters
            filters = Filters(self.repository, git, self.folder / WORKER_GIT, manifest.initial, names)
        known = secrets.Secrets(git, manifest.start, manifest.secrets)
        scrubber = Scrubber(git, manifest.initial, manifest.setup_files, known, filters)
        scrubbed = scrubber.tree(tree)
        work = Work(git, user, self.export, task, commits, scrubber, manifest.start, head, scrubbed.tree)
        return work, scrubbed

    def _changed_submodules(self, git: Git, gitlinks: Sequence[str]) -> list[str]:
        before = self.manifest.submodules
        if not self.manifest.sandboxed:
            return submodules.unsaveable(self.repository, git, gitlinks, before)
        return [
            path
            for path in gitlinks
            if submodules.stamps(self.git.directory / path) != before.get(path, submodules.State())
        ]
