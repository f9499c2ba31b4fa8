"""What an earlier attempt left, for this one to go on from."""

import logging
from dataclasses import replace

from orchestra.errors import GitError
from orchestra.options import Spec
from orchestra.queue import queries
from orchestra.queue.finished import Finished
from orchestra.queue.task import Attempt, Task, attempt_ref
from orchestra.workers.git import Checkout, Repository, Resume, merging
from orchestra.workers.git.command import Git
from orchestra.workers.git.config import with_identity
from orchestra.workers.git.run_folder import RunFolder
from orchestra.workers.git.work import to_resume
from orchestra.workers.integrate import messages
from orchestra.workers.worker.recovery import clear_if_dead, save_work
from orchestra.workers.worker.steps.state import AttemptState

log = logging.getLogger("orchestra.worker")
# Those of our own merges, which name commits by their ids.
_MARKER = r"^(<{7}|>{7}) [0-9a-f]{40}"


def saved_work(attempt: AttemptState, repository: Repository, after: int = 0) -> Resume | None:
    """The newest work of an attempt after that number, even if its worker died or froze before saving it."""
    task, database, current = attempt.task, attempt.database, attempt.folder
    if task.claims == 1:
        return None
    starts: dict[int, str | None] = {}
    for folder in RunFolder.all_in(current.path.parent, current.id8):
        if folder.number < current.number and not folder.is_kept and not clear_if_dead(database, folder):
            folder.checkout = Checkout.recover(folder.path)
            starts[folder.number] = save_work(folder).get("start_commit")
    for earlier in reversed(database.read(queries.with_history, task).history[after:]):
        saved = _saved_by(repository, attempt.options.remote, task, earlier)
        if saved and (begun := earlier.start_commit or starts.get(earlier.number)):
            return Resume(begun, saved)
    return None


def sent_back(repository: Repository, spec: Spec) -> Resume | None:
    """The work that a redo is about."""
    return Resume(*spec.redo_from) if spec.redo_from and all(map(repository.has, spec.redo_from)) else None


def as_one_commit(repository: Repository, task: Task, work: Finished) -> Finished:
    """Work that was done apart from the goal's branch still has the commits and messages of its task."""
    git = repository.git
    if work.commit == work.start or messages.is_composed(git.message(work.commit)):
        return work
    message = messages.compose(task, messages.own(git, work.start, work.commit), work.result)
    commit = with_identity(git).commit_tree(f"{work.commit}^{{tree}}", [work.start], message)
    return replace(work, commit=commit)


def carry_over(
    repository: Repository, earlier: Resume, tip: str, keep_additions: bool
) -> tuple[Resume, list[str]]:
    """The task's own change alone on another commit, and the paths in which it has conflicts there."""
    git = repository.git
    commit, conflicts = to_resume(git, earlier.saved), []
    if earlier.start != tip and _has_landed(git, earlier, tip):  # Adding it again could double its lines.
        commit = tip
    elif earlier.start != tip:
        merged = merging.apply_change(git, earlier.start, commit, tip, keep_additions)
        written = messages.own(git, earlier.start, commit)
        message = written[0] if len(written) == 1 else f"{messages.UNFINISHED}carried over"
        commit, conflicts = with_identity(git).commit_tree(merged.tree, [tip], message), merged.conflicts

    def marked(one: str) -> set[str]:
        found = git.records("grep", "-lzE", "--no-color", _MARKER, one, ok=(0, 1))
        return {name.partition(":")[2] for name in found}

    # An earlier attempt may have left some unresolved.
    left = marked(commit)
    return Resume(tip, commit), sorted({*conflicts, *(left and left - marked(tip))})


def _has_landed(git: Git, earlier: Resume, tip: str) -> bool:
    wanted = [f"--grep={messages.TRAILER}{one}" for one in messages.task_ids(git.message(earlier.saved))]
    return bool(wanted and git.run("rev-list", "--max-count=1", *wanted, tip, f"^{earlier.start}"))


def _saved_by(repository: Repository, remote: str | None, task: Task, attempt: Attempt) -> str | None:
    ref = attempt_ref(task.id8, attempt.number, "saved")
    saved = repository.ref(ref)
    if saved or not (remote and attempt.saved_ref):
        return saved
    try:
        return repository.fetch(remote, ref)
    except GitError as error:
        log.warning("%s goes on without the work saved on %s: %s", task.name, attempt.host, error)
        return None
