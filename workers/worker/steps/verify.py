"""The last step of an attempt: the task's check, which a goal's task has in the merge queue."""

import os

from orchestra.errors import OrchestraError
from orchestra.queue import check_cache, queries
from orchestra.queue.claimed import AttemptResult
from orchestra.queue.finished import Repair
from orchestra.queue.leases import Code
from orchestra.queue.receipt import ACCEPTED_RED, FLAKY, is_test
from orchestra.queue.task import Outcome, attempt_ref
from orchestra.store.database import Database
from orchestra.workers.checks.checker import Checker, failure_in, is_shared
from orchestra.workers.checks.failures import Failure
from orchestra.workers.checks.runner import CheckoutRunner, StepFailed
from orchestra.workers.git import Repository, branch_name
from orchestra.workers.integrate.goal_branch import GoalBranch, push
from orchestra.workers.integrate.merge import Merger
from orchestra.workers.worker.steps.evidence import breach_of_protect, save_finished_work
from orchestra.workers.worker.steps.state import AttemptState, Ended

_MOST_TESTS_NAMED = 50


def merge(attempt: AttemptState, goal_branch: GoalBranch) -> AttemptResult:
    """Take the work through its goal's merge queue. The tip moves later, in `record_result`."""
    work, repository = attempt.finished, goal_branch.repository
    assert work
    attempt.failing_as = Outcome.SETUP_FAILED
    result = merger_of(attempt, goal_branch).merge(work, attempt.runner if attempt.is_set_up else None)
    if result.code and result.on_branch:
        parent, head = result.on_branch.parent, result.code.head
        # A rebase carries an edit along with its file, which others may have moved to a protected path.
        if parent != work.start and (breach := breach_of_protect(attempt, repository, parent, head)):
            reason = f"On top of the goal's branch, its work changes protected files: {breach}."
            return AttemptResult(Outcome.NEEDS_REPAIR, reason, repair=Repair(reason))
        _note_change(attempt, repository, parent, head)
    elif result.outcome in (Outcome.CHECK_FAILED, Outcome.TIMEOUT):
        save_finished_work(attempt, repository)
    return result


def merger_of(attempt: AttemptState, branch: GoalBranch) -> Merger:
    also = attempt.finished.also_check if attempt.finished else None
    lines = list(dict.fromkeys(filter(None, (attempt.spec.check, also))))
    return Merger(attempt.claimed, branch, _checker(attempt, branch.repository, lines, attempt.database))


def check(attempt: AttemptState) -> AttemptResult:
    """For a task that has no merge queue to go through."""
    task, repository, head = attempt.task, attempt.repository, attempt.head
    assert attempt.runner
    if line := attempt.spec.check:
        attempt.failing_as = Outcome.CHECK_FAILED
        failed = failure_in(attempt.runner, [line])
        note = _why_it_counts_as_passed(attempt, attempt.runner, failed) if failed else None
        attempt.notes.update({"passed_check": line, "check_note": note})
        attempt.failing_as = Outcome.FAILED
    if repository is None:
        return AttemptResult(Outcome.DONE, result=attempt.result)
    if remote := attempt.options.remote:
        push(repository, remote, head, attempt_ref(task.id8, task.claims, "head"))
    _note_change(attempt, repository, attempt.start, head)
    own = (None, None) if head == attempt.start else (head, branch_name(task.queue, task.id8))
    return AttemptResult(Outcome.DONE, result=attempt.result, code=Code(attempt.identity, head, *own))


def _why_it_counts_as_passed(attempt: AttemptState, runner: CheckoutRunner, failed: StepFailed) -> str:
    """The note for a failure that is excused. Any other failure raises Ended."""
    spec, result = attempt.spec, attempt.result_of(failed, Outcome.CHECK_FAILED)
    if not (failed.may_be_accepted and (attempt.is_agents or spec.accept_red)):
        raise Ended(result.outcome, result.error)
    if (checkout := runner.checkout) and checkout.start:
        attempt.supervisor.finish()  # A service of the setup's may hold a port that the next one needs.
        checker = _checker(attempt, checkout.repository, [failed.line])
        if is_shared(spec) and not attempt.conflicts and _fails_on(attempt, checker, checkout.start, failed):
            if spec.accept_red:
                return ACCEPTED_RED
            raise Ended(Outcome.BASE_FAILING, failed.report(", as it does without this task's work"))
        if checker.failure(attempt.head) is None:
            return FLAKY
    elif failure_in(runner, [failed.line]) is None:
        return FLAKY
    raise Ended(Outcome.CHECK_FAILED, failed.report())


def _fails_on(attempt: AttemptState, checker: Checker, commit: str, failed: StepFailed) -> bool:
    """A start never changes, so the check is tried once on each, however many tasks begin there."""
    digest = f"start:{checker.digest(commit)}"
    if (known := attempt.claimed.read(check_cache.recall, digest)) is None:
        try:
            found = checker.failure(commit)
        except (OrchestraError, OSError) as error:
            attempt.output.say(f"The check cannot be tried without this task's work: {error}")
            return False
        if found and not found.may_be_accepted:
            return False
        known = found.failure.to_json() if found else ""
        attempt.claimed.write(check_cache.remember, digest, known)
    return bool(known) and failed.failure.adds_nothing_to(Failure.from_json(known))


def _checker(
    attempt: AttemptState, repository: Repository, lines: list[str], cache: Database | None = None
) -> Checker:
    task = attempt.task
    return Checker(
        *(attempt.home, repository, task, attempt.spec, lines, os.environ, attempt.output.write),
        parents=attempt.database.read(queries.parents, task) if task.depends_on else (),
        variables={"ATTEMPT": attempt.variables["ORCHESTRA_ATTEMPT"]},
        on_stop=attempt.claimed.on_stop,
        cache=cache,
    )


def _note_change(attempt: AttemptState, repository: Repository, parent: str, head: str) -> None:
    attempt.notes.update({"checkout": str(repository.root), "start_commit": parent})
    if head != parent:
        stat = repository.diffstat(parent, head)
        tests = [" ".join(path.split("\n")) for path in stat.paths if is_test(path)]
        attempt.notes["edited_tests"] = "\n".join(tests[:_MOST_TESTS_NAMED]) or None
        attempt.notes.update(
            {"files": stat.files, "insertions": stat.insertions, "deletions": stat.deletions}
        )
