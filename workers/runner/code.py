"""The code that an attempt starts from, and the commit that it hands on."""

import logging
import textwrap
import time
from pathlib import Path

from orchestra.errors import GitError
from orchestra.options import Spec
from orchestra.queue import queries
from orchestra.queue.leases import Code
from orchestra.queue.task import Attempt, Task
from orchestra.store.database import Database
from orchestra.workers.git import Checkout, Resume, branch_name, merging
from orchestra.workers.runner import start
from orchestra.workers.runner.folder import AttemptFolder, attempt_ref
from orchestra.workers.runner.gc import clear_if_dead

log = logging.getLogger("orchestra.worker")

# Between tries. A remote that blinks should not cost a finished attempt.
PUSH_PAUSES = (1, 5)


class AttemptCode:
    """With a `remote`, what this clone lacks is fetched, and what it makes is pushed before the ack."""

    def __init__(self, task: Task, spec: Spec, worker_cwd: Path, remote: str | None) -> None:
        self._task = task
        self._spec = spec
        self._remote = remote
        self.repository = start.find_repository(spec, worker_cwd, remote)
        self._identity = ""
        # The paths in which its dependencies conflict.
        self.conflicts: list[str] = []

    def check_out(self, database: Database, folder: AttemptFolder, keep_conflicts: bool) -> Checkout:
        base = start.base_commit(self.repository, self._spec, self._remote)
        self._identity = start.identity(self.repository, self._spec, base)
        heads = start.ancestor_heads(
            database, self._task, self.repository, self._identity, base, self._remote
        )
        resume = None
        if self._spec.on_retry == "continue":
            resume = self._saved_work(database, folder) or self._work_to_redo()
        first = resume.start if resume else merging.merge(self.repository.git, [base, *heads], keep_conflicts)
        if keep_conflicts and heads:
            self.conflicts = merging.conflicts_kept(self.repository.git, first, [base, *heads])
        folder.checkout = Checkout(self.repository, folder.path, self._spec.is_sandboxed)
        folder.checkout.create(resume or first)
        return folder.checkout

    def commit(self, checkout: Checkout) -> str:
        asked = textwrap.shorten(
            (self._spec.prompt or "").strip().partition("\n")[0][:200], 72, placeholder=""
        )
        subject = self._task.title.strip().partition("\n")[0] or asked or f"Task {self._task.name}"
        return checkout.commit(f"{subject}\n\nOrchestra-Task: {self._task.id}", self._spec.allow_files or ())

    def publish(self, checkout: Checkout, head: str) -> Code:
        """Make the commit safe under the attempt's own ref. Only the ack gives it any meaning."""
        ref = attempt_ref(self._task.id8, self._task.claims, "head")
        self.repository.keep(ref, head)
        if self._remote:
            self._push(self._remote, head, ref)
        if head == checkout.start:
            return Code(self._identity, head)
        return Code(self._identity, head, head, branch_name(self._task.queue, self._task.id8))

    def _push(self, remote: str, commit: str, ref: str) -> None:
        for pause in PUSH_PAUSES:
            try:
                return self.repository.push(remote, commit, ref)
            except GitError as error:
                log.warning("Will push %s again: %s", self._task.name, error)
                time.sleep(pause)
        return self.repository.push(remote, commit, ref)

    def _saved_work(self, database: Database, current: AttemptFolder) -> Resume | None:
        """The newest work of an earlier attempt, even if its runner died or froze before saving it."""
        starts: dict[int, str | None] = {}
        for folder in AttemptFolder.all_in(current.path.parent, current.id8):
            if folder.number < current.number and not folder.is_kept and not clear_if_dead(database, folder):
                folder.checkout = Checkout.recover(folder.path)
                starts[folder.number] = folder.save().get("start_commit")
        for attempt in reversed(database.read(queries.with_history, self._task).history):
            saved = self._saved_by(attempt)
            if saved and (begun := attempt.start_commit or starts.get(attempt.number)):
                return Resume(begun, saved)
        return None

    def _work_to_redo(self) -> Resume | None:
        commits = self._spec.redo_from
        return Resume(*commits) if commits and all(map(self.repository.has, commits)) else None

    def _saved_by(self, attempt: Attempt) -> str | None:
        ref = attempt_ref(self._task.id8, attempt.number, "saved")
        saved = self.repository.ref(ref)
        if saved or not (self._remote and attempt.saved_ref):
            return saved
        try:
            return self.repository.fetch(self._remote, ref)
        except GitError as error:
            log.warning("%s goes on without the work saved on %s: %s", self._task.name, attempt.host, error)
            return None
