"""The steps that hold work to more than its check: its result's schema, protected files, and a review."""

from collections.abc import Mapping
from typing import Any

from orchestra import limits, result_schema
from orchestra.errors import listing
from orchestra.queue.task import Outcome, attempt_ref
from orchestra.workers.git import Repository, copying
from orchestra.workers.git.command import printable
from orchestra.workers.git.diffs import ABSENT, changes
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
        except result_schema.Misfit as misfit:
            raise Ended(Outcome.BAD_RESULT, f"Its result does not fit its schema.\n{misfit}") from None


def protect_and_review(attempt: AttemptState, worker_token: str | None) -> None:
    """Also for finished work that is taken up again, since its worker may have died just before this."""
    spec, repository, work, task = attempt.spec, attempt.repository, attempt.finished, attempt.task
    start, head = (work.start, work.commit) if work else (attempt.start, attempt.head)
    if repository is None or start == head:
        return
    attempt.failing_as = Outcome.SETUP_FAILED
    try:
        if spec.protect:
            _protect(attempt, repository, start, head)
        if spec.review:
            # A worker that runs no agent never pays for importing this.
            from orchestra.workers.worker.steps.review import review

            review(attempt, repository, start, head, worker_token)
    except Ended:
        if attempt.runner is None:  # This attempt has no checkout from which its work would be saved.
            repository.keep(ref := attempt_ref(task.id8, task.claims, "saved"), head)
            attempt.notes.update({"checkout": str(repository.root), "start_commit": start, "saved_ref": ref})
        raise
    attempt.failing_as = Outcome.FAILED


def _protect(attempt: AttemptState, repository: Repository, start: str, head: str) -> None:
    # Apart from a goal's branch, a task's start may itself hold conflict markers, which it has to remove.
    exempt = () if attempt.branch else attempt.conflicts
    breached = [
        printable(change.path)
        for change in changes(repository.git, start, head)
        if not change.old.startswith(ABSENT)
        and change.path not in exempt
        and any(copying.covers(glob, change.path) for glob in attempt.spec.protect or ())
    ]
    if breached:
        raise Ended(
            Outcome.REFUSED,
            f"It changed or deleted protected files: {listing(breached, _MOST_PATHS_NAMED)}.\n"
            f"Restore each with `git checkout {start} -- PATH`, and do the task without changing it.",
        )
