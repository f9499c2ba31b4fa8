"""Marking a landing's tasks as done in the list that they came from."""

import os
import shutil
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from orchestra import files
from orchestra.errors import InvalidInput, listing
from orchestra.plan import lists
from orchestra.plan.formats.task_list import DONE
from orchestra.plan.lists import ListFile
from orchestra.queue.task import Task
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.git.config import with_identity
from orchestra.workers.git.landing import Branch
from orchestra.workers.git.user_commits import Committer
from orchestra.workers.integrate.choice import Choice

_SUBJECT = "Mark the landed tasks of {} as done"
# For a hook that wants Conventional Commits.
_TYPED_SUBJECT = "chore: mark the landed tasks as done"


def list_to_tick(tx: Transaction, goal_id: str, is_asked: bool) -> ListFile | None:
    file = lists.file_of(tx, goal_id)
    if is_asked and file is None:
        raise InvalidInput(
            f"The goal {goal_id} has no task list to tick. Land without --tick, or run its list's file again."
        )
    return file if file and (is_asked or file.ticks) else None


@dataclass
class Ticks:
    """A tracked list is ticked in a commit. Any other is ticked in place, once the branch has moved.

    The list's problems are warnings: the work lands all the same, and landing again makes up for the ticks.
    """

    file: ListFile | None
    target: Branch
    choice: Choice
    warnings: list[str]
    # The tasks that the branch had before this landing.
    already: Sequence[Task] = ()
    keys: list[str] = field(default_factory=list)
    # Of the landed tasks that the list shows as done.
    _ids: set[str] = field(default_factory=set)
    # On top of the commit that `prepare` was given.
    commit: str | None = None
    _is_in_place: bool = False

    def prepare(self, tip: str) -> None:
        if self.file is None:
            return
        repository, path = self.target.repository, self.file.path
        git = repository.git
        entries = [] if os.path.isabs(path) else git.records("ls-tree", "-z", tip, "--", path)
        self._is_in_place = not (entries and entries[0].startswith("100"))
        if (
            not self._is_in_place
            and repository.current_branch() == self.target.name
            and git.status("--", path)
        ):
            self._is_in_place = True
            self.warnings.append(f"{path} has uncommitted edits, so its ticks are not committed either.")
        if self._is_in_place:
            return
        mode, _, blob = entries[0].partition("\t")[0].split()
        if ticked := self._ticked(self.file, git.blobs([blob])[blob]):
            tree = git.tree_with(git.tree_id(tip), {path: f"{mode} {git.store(ticked)}"})
            self.commit = with_identity(git).commit_tree(tree, [tip], _TYPED_SUBJECT)

    def commit_as_user(self, committer: Committer, parent: str) -> str:
        if not (self.file and self.commit):
            return parent
        body = (
            f"\n\nIn {self.file.path}:\n{textwrap.fill(', '.join(self.keys), 72, break_on_hyphens=False)}\n"
        )
        subject = _SUBJECT.format((self.choice.tasks[0].goal_id or "").rpartition(".")[0])
        subject = _TYPED_SUBJECT if committer.objection_to(subject + body) else subject
        return committer.remake(self.commit, parent, subject + body, "the ticks")

    def write_in_place(self) -> None:
        if not (self.file and self._is_in_place):
            return
        path = (self.target.repository.root / self.file.path).resolve()
        try:
            _rewrite(path, partial(self._ticked, self.file))
        except OSError as error:
            self.keys, self._ids = [], set()
            self.warnings.append(f"{self.file.path} was not ticked: {error.strerror}.")

    def remember(self, database: Database, goal_id: str, is_on_base: bool) -> None:
        """Ticks that went to another branch are not in the list that is run."""
        if self.file and self._ids - self.file.ticked and (is_on_base or self._is_in_place):
            database.write(lists.remember_ticked, goal_id, self._ids | self.file.ticked)

    def _ticked(self, file: ListFile, data: bytes) -> bytes | None:
        # Most landings tick nothing, and pydantic is slow to import.
        from orchestra.plan.formats import detect

        try:
            text = files.decode(data, file.path)
            found = detect.read(text, file.path, self.target.repository.root / file.path, file.format)
        except InvalidInput as error:
            self.warnings.append(f"Nothing was ticked. Fix the list, and land with --tick again. {error}")
            return None
        assert found, "A plan that is no list has no row."
        # A task that handed its work to subtasks has landed only when they have.
        unfinished = {one.task.parent_id for one in self.choice.left_out}
        landed = {
            task.id: task for task in self.choice.chosen if not (task.parent_id or task.id in unfinished)
        }
        pairs = list(lists.match(found, sorted(self.choice.tasks, key=lambda task: task.seq)))
        stale = file.ticked.intersection(task.id for task in self.already)
        still_open = [(entry, task) for entry, task in pairs if task.id in landed and entry.skipped != DONE]
        entries = [entry for entry, task in still_open if entry.tick and task.id not in stale]
        if reopened := [entry.key for entry, task in still_open if task.id in stale]:
            self.warnings.append(
                f"Not ticked, because they were opened again in the list: {listing(reopened)}."
            )
        self._ids = {task.id for x, task in pairs if task.id in landed and (x.tick or x.skipped == DONE)}
        matched = {task.id for _, task in pairs}
        if lost := [
            x.name for x in landed.values() if x.id not in matched and x.branch and lists.is_from_list(x)
        ]:
            self.warnings.append(
                f"Not ticked, because {file.path} no longer has their text: {listing(lost)}."
            )
        self.keys = [entry.key for entry in sorted(entries, key=lambda entry: entry.line)]
        return files.encode_like(data, found.ticked(text, entries)) if entries else None


def _rewrite(path: Path, change: Callable[[bytes], bytes | None]) -> None:
    """Whole or not at all, since git may have no copy of it."""
    # Always the same name, so that the next landing clears away the draft of one that was killed.
    draft = path.with_name(f".{path.name}.orchestra-tick")
    try:
        while (changed := change(before := path.read_bytes())) is not None:
            draft.unlink(missing_ok=True)
            with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(changed)
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(path, draft)
            if path.read_bytes() == before:  # An editor or the list's own tool may have saved it meanwhile.
                draft.replace(path)
                return
    finally:
        draft.unlink(missing_ok=True)
