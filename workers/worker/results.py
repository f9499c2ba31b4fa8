"""Reading what tasks produced: their logs and their diffs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestra.errors import NotFound
from orchestra.queue.branches import Branch
from orchestra.queue.task import Attempt, State, Task
from orchestra.queue.worker_registry import this_host
from orchestra.workers.git import Diffstat, Repository
from orchestra.workers.process.logs import LogChunk, read_log


@dataclass(frozen=True)
class Change:
    """Two commits to compare."""

    repository: Repository
    old: str
    new: str

    def diff(self, paths: Sequence[str] = ()) -> str:
        return self.repository.diff(self.old, self.new, paths)

    def diffstat(self) -> Diffstat:
        return self.repository.diffstat(self.old, self.new)


def pick_attempt(task: Task, number: int | None) -> Attempt:
    """The one asked for, or the newest."""
    if not task.history:
        raise NotFound(
            f"Task {task.name} has not run yet. `orchestra why {task.id8}` says what it waits for."
        )
    for attempt in reversed(task.history):
        if number in (None, attempt.number):
            return attempt
    raise NotFound(f"Task {task.name} has no attempt {number}. It has {len(task.history)}.")


def read_attempt_log(attempt: Attempt, since: int | None, limit: int) -> LogChunk:
    if attempt.log is None:
        raise NotFound(f"Attempt {attempt.number} has no log: {attempt.worker} did not run it as a command.")
    try:
        return read_log(Path(attempt.log), since, limit)
    except NotFound:
        if attempt.host != this_host():
            where = f"It was written to {attempt.log} on the host {attempt.host}."
            raise NotFound(f"The log is not here. {where}") from None
        if attempt.outcome is None:
            return LogChunk("", 0, 0, 0)
        raise NotFound(
            f"The log {attempt.log} is gone. The setting keep.logs says how long logs stay."
        ) from None


def change_of(task: Task, number: int | None, cwd: Path) -> Change | None:
    """A done task's accepted change, or else the newest saved work. None if there is no change."""
    saved = [attempt for attempt in task.history if attempt.saved_ref]
    if number is None and task.state != State.DONE and saved:
        number = saved[-1].number
    attempt = pick_attempt(task, number)
    is_accepted = task.state == State.DONE and attempt.number == task.claims
    new = task.commit if is_accepted else attempt.saved_ref
    if not new or not attempt.start_commit:
        return None
    return Change(_repository_with(new, attempt, cwd), attempt.start_commit, new)


def combined_change(done: Sequence[Task], cwd: Path, branch: Branch | None = None) -> Change | None:
    """All that some done tasks changed, if their goal's branch or one of them holds the code of them all."""
    if branch and branch.integrates:
        last = next((task for task in reversed(done) if task.commit), None)
        if last is None or branch.is_stale or branch.tip == branch.base:
            return None
        return Change(_repository_with(branch.tip, last.history[-1], cwd), branch.base, branch.tip)
    needed: set[str] = set()
    # Code also passes through a task that has none, such as an approval.
    for task in sorted(done, key=lambda task: -task.seq):
        needed.update(task.depends_on if task.head or task.id in needed else ())
    leaves = [task for task in done if task.head and task.id not in needed]
    if len(leaves) != 1 or not (last := leaves[0]).head or not (last.spec and last.spec.base):
        return None
    return Change(_repository_with(last.head, last.history[-1], cwd), last.spec.base, last.head)


def _repository_with(commit: str, attempt: Attempt, cwd: Path) -> Repository:
    for place in (Path(attempt.checkout or cwd), cwd):
        repository = Repository.find_if_there(place)
        if repository and repository.has(commit):
            return repository
    raise NotFound(
        f"{commit} is not here. It is in {attempt.checkout} on the host {attempt.host}. "
        "If its worker had --remote, run in a clone: git fetch REMOTE 'refs/orchestra/*:refs/orchestra/*'"
    )
