"""One attempt at a task: its steps in order, and the one place that decides its outcome.

A Python function runs in the worker's own process, with no checkout, setup or check. Its work is its only
step, so the slot calls `work/function.py` directly.
"""

import logging
import threading
import traceback
from dataclasses import replace

from orchestra.errors import OrchestraError, SandboxUnavailable, Stopped, StoreUnavailable
from orchestra.queue.claimed import AttemptResult, OnBranch, result_on_stop
from orchestra.queue.task import Outcome
from orchestra.workers.git import MergeConflict, WorkRefused
from orchestra.workers.git.secrets import masked
from orchestra.workers.worker.steps.checkout import check_out, commit, do_work, set_up
from orchestra.workers.worker.steps.evidence import fit_result, protect_and_review, require_means
from orchestra.workers.worker.steps.start import begin, find_start
from orchestra.workers.worker.steps.state import AttemptState, Ended, Work
from orchestra.workers.worker.steps.verify import check, merge
from orchestra.workers.worker.task_options import TaskOptions

log = logging.getLogger("orchestra.worker")

# A closing pane signals the worker and its supervisors at once, and either may hear it first.
_SIGNAL_SKEW = 1.0
# The ways in which the work itself fails.
_OWN_FAILURES = (
    *(Outcome.CHECK_FAILED, Outcome.TIMEOUT, Outcome.CONFLICT),
    *(Outcome.REFUSED, Outcome.AGENT_FAILED, Outcome.NO_CHANGE),
    *(Outcome.BAD_RESULT, Outcome.REJECTED),
)


def run_attempt(
    attempt: AttemptState, work: Work, task_options: TaskOptions, stopping: threading.Event
) -> AttemptResult:
    """When this returns, the attempt's processes are gone."""
    try:
        with attempt.cleanup:
            begin(attempt, task_options)
            find_start(attempt)
            require_means(attempt)
            if attempt.finished is None or attempt.repair:
                runner = check_out(attempt)
                set_up(attempt, runner)
                do_work(attempt, runner, work)
                fit_result(attempt)
                commit(attempt, runner.checkout)
            protect_and_review(attempt, task_options.worker_token)
            ending = merge(attempt, attempt.branch) if attempt.branch else check(attempt)
    except SandboxUnavailable:
        raise
    except Exception as error:
        ending = _ending_of(attempt, error)
    return _decide_outcome(attempt, ending, stopping)


def _ending_of(attempt: AttemptState, error: Exception) -> AttemptResult:
    match error:
        case Ended():
            return error.result
        case Stopped():
            return result_on_stop(error.reason, attempt.spec.timeout)
        case MergeConflict():
            message = f"The code of its dependencies has a conflict in: {', '.join(error.paths)}"
            return AttemptResult(Outcome.CONFLICT, message, final=True)
        case WorkRefused():
            return AttemptResult(Outcome.REFUSED, str(error))
        case StoreUnavailable():
            log.warning("%s is put back: %s", attempt.task.name, error)
            return AttemptResult(Outcome.DEFERRED)
        case OrchestraError() | OSError():
            stopped = attempt.claimed.stopped
            return result_on_stop(stopped) if stopped else AttemptResult(attempt.failing_as, str(error))
    # One task that nobody foresaw must not stop every worker that claims it.
    return AttemptResult(Outcome.FAILED, f"Cannot run it: {error!r}\n{traceback.format_exc()}")


def _decide_outcome(attempt: AttemptState, ending: AttemptResult, stopping: threading.Event) -> AttemptResult:
    outcome, error, repair, on_branch = ending.outcome, ending.error, ending.repair, ending.on_branch
    if error and attempt.runner and (sandbox := attempt.runner.sandbox) and sandbox.excess:
        error = f"{sandbox.excess} {error}"
    error = error and masked(error, attempt.spec.env)
    if outcome == Outcome.RELEASED and not stopping.wait(_SIGNAL_SKEW):
        # Only the supervisor was signalled. Giving the attempt back each time would never end.
        outcome, error = Outcome.FAILED, "Its supervisor was told to stop."
    if outcome == Outcome.FAILED and attempt.claimed.grant:
        outcome = Outcome.CRASH  # An agent's own failures have other outcomes.
    if attempt.branch:
        on_branch = on_branch or OnBranch()
    if on_branch and outcome in _OWN_FAILURES:
        if attempt.repair is None:
            on_branch = on_branch._replace(keeps_work=False)
        elif attempt.is_agents:  # It counts towards the limit on repairs instead.
            outcome = Outcome.NEEDS_REPAIR
            repair = replace(attempt.repair, reason=error or attempt.repair.reason)
        else:  # The command runs again, and must still pass the check that it broke.
            repair = attempt.repair
    notes = attempt.notes | ending.notes
    return replace(ending, outcome=outcome, error=error, repair=repair, on_branch=on_branch, notes=notes)
