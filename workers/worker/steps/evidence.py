"""The steps that hold work to more than its check: its result's schema, protected files, and a review."""

from collections.abc import Mapping
from typing import Any

from orchestra import limits, result_schema
from orchestra.errors import listing
from orchestra.queue.task import Outcome, attempt_ref
from orchestra.workers.git import Repository, copying
from orchestra.workers.git.command import printable
from orchestra.workers.git.diffs import ABSENT, GITLINK, SYMLINK, Change, changes
from orchestra.workers.worker.steps.state import AttemptState, Ended

_MOST_PATHS_NAMED = 50


def require_means(attempt: AttemptState) -> None:
    """Before the work is paid for: a commit to hold to `protect` and `review`, and a reviewer to read it."""
    asked = [name for name in ("protect", "review") if getattr(attempt.spec, name)]
    if asked and attempt.is_agents and attempt.repository is None:
        fix = 'Give it isolation "worktree" in a git repository, or set `protect = []` and `review = false`.'
        raise Ended(
            Outcome.SETUP_FAILED, f"`{asked[0]}` needs a checkout of the task's own. {fix}", final=True
        )
    if attempt.spec.review and attempt.repository:
        from orchestra.workers.worker.steps.review import require_reviewer

        require_reviewer(attempt)


def schema_of(attempt: AttemptState) -> Mapping[str, Any] | None:
    """None also for an agent's repair, after which the task keeps the result that it had."""
    work = attempt.finished
    return None if attempt.is_agents and work and work.commit != work.start else attempt.spec.result_schema


def fit_result(attempt: AttemptState) -> None:
    if (schema := schema_of(attempt)) is not None:
        try:
            attempt.result = limits.storable(result_schema.fit(attempt.result, schema))
            if attempt.options.validate:
                attempt.options.validate(attempt.task, attempt.result)
        except ValueError as misfit:
            where = "" if attempt.is_agents else "\nA command writes its result to $ORCHESTRA_RESULT_FILE."
            raise Ended(Outcome.BAD_RESULT, f"Its result does not fit its schema. {misfit}{where}") from None


def protect_and_review(attempt: AttemptState, worker_token: str | None) -> None:
    """Also for finished work that is taken up again, since its worker may have died just before this."""
    spec, repository, work = attempt.spec, attempt.repository, attempt.finished
    start, head = (work.start, work.commit) if work else (attempt.start, attempt.head)
    if repository is None or start == head:
        return
    attempt.failing_as = Outcome.SETUP_FAILED
    try:
        if breach := breach_of_protect(attempt, repository, start, head):
            fix = (
                "Restore each, and do the task without changing it. What you would add can go in a new file."
            )
            raise Ended(Outcome.REFUSED, f"It changed or deleted protected files: {breach}.\n{fix}")
        if spec.review:
            # A worker that runs no agent never pays for importing this.
            from orchestra.workers.worker.steps.review import review

            review(attempt, repository, start, head, worker_token)
    except Ended:
        save_finished_work(attempt, repository)
        raise
    attempt.failing_as = Outcome.FAILED


def save_finished_work(attempt: AttemptState, repository: Repository) -> None:
    """An attempt that only took it up again has no checkout from which it would be saved."""
    if attempt.runner is None and (work := attempt.finished):
        repository.keep(ref := attempt_ref(attempt.task.id8, attempt.task.claims, "saved"), work.commit)
        attempt.notes.update({"checkout": str(repository.root), "start_commit": work.start, "saved_ref": ref})


def breach_of_protect(attempt: AttemptState, repository: Repository, start: str, head: str) -> str:
    """The protected paths that a change touches, as a list to show. Empty if there are none."""
    if not (globs := attempt.spec.protect):
        return ""
    # Apart from a goal's branch, a task's start may itself hold conflict markers, which it has to remove.
    exempt = () if attempt.branch else attempt.conflicts
    breached = [
        printable(change.path)
        for change in changes(repository.git, start, head)
        if change.path not in exempt and any(_protects(glob, change) for glob in globs)
    ]
    return listing(breached, _MOST_PATHS_NAMED)


def _protects(glob: str, change: Change) -> bool:
    # To git, a submodule or a link to a folder is one entry, and the files behind it change with it.
    if change.old.startswith((GITLINK, SYMLINK)) and copying.leads_through(glob, change.path):
        return True
    return not change.old.startswith(ABSENT) and copying.covers(glob, change.path)
