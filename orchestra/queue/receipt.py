"""What a task came to, and what it cost."""

import re
from dataclasses import dataclass

from orchestra.queue.task import Attempt, Outcome, State, Task

FLAKY, ACCEPTED_RED = "flaky", "accepted-red"
APPROVED, REJECTED = "approved", "rejected"
_TEST_PATH = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata)/|(^|/)(test_[^/]*|conftest\.py)$|[._](test|spec)\.\w+$|Tests?\.\w+$"
)


@dataclass(frozen=True, slots=True)
class Receipt:
    task_id: str
    key: str | None
    state: State
    commit: str | None
    branch: str | None
    # The diffstat of its commit.
    files: int
    insertions: int
    deletions: int
    # The check that it passed. A task without one is unverified.
    check: str | None
    verified: bool
    # Those spent. `runs` counts every start of an agent, also those that spent none.
    attempts: int
    runs: int
    agent: str | None
    model: str | None
    # Over all its runs, and None if unknown. Both leave out what the `unpriced_runs` did not report.
    cost_usd: float | None
    tokens: int | None
    unpriced_runs: int
    denied: tuple[str, ...]
    edited_tests: tuple[str, ...]
    # Its worktree, if that holds work which its commit could not.
    kept_tree: str | None = None
    # Its check failed once and then passed, or failed only as the base does.
    flaky: bool = False
    accepted_red: bool = False
    repairs: int = 0
    # Those of its runs whose cost was worked out from prices.
    estimated_runs: int = 0
    # Its latest review: the agent, "approved" or "rejected", and what it said. None if it had none.
    reviewer: str | None = None
    review_verdict: str | None = None
    review_summary: str | None = None
    # If several agents worked on it, a line for each run: "claude (attempt 1, usage-limit)".
    worked_by: tuple[str, ...] = ()


def is_test(path: str) -> bool:
    return _TEST_PATH.search(path) is not None


def receipt_of(task: Task) -> Receipt:
    """For a task with its history."""
    accepted = task.history[-1] if task.history and task.state == State.DONE else Attempt(0, "", 0)
    runs = [attempt for attempt in task.history if attempt.ran_agent]
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    tokens = [run.tokens for run in runs if run.tokens is not None]
    reviewed = next((one for one in reversed(task.history) if one.review_verdict), accepted)
    worked_by = [f"{run.agent} (attempt {run.number}, {run.outcome or 'running'})" for run in runs]
    return Receipt(
        task_id=task.id,
        key=task.key,
        state=task.state,
        commit=task.commit,
        branch=task.branch,
        files=accepted.files or 0,
        insertions=accepted.insertions or 0,
        deletions=accepted.deletions or 0,
        check=accepted.passed_check,
        verified=accepted.passed_check is not None and accepted.check_note != ACCEPTED_RED,
        attempts=task.attempts,
        runs=len(runs),
        agent=runs[-1].agent if runs else None,
        model=runs[-1].model if runs else None,
        cost_usd=round(sum(costs), 6) if costs else None,
        tokens=sum(tokens) if tokens else None,
        unpriced_runs=len(runs) - len(costs),
        estimated_runs=sum(bool(run.is_estimate) for run in runs),
        denied=tuple(dict.fromkeys(denial for run in runs for denial in run.denied)),
        edited_tests=accepted.edited_tests,
        kept_tree=accepted.kept_tree,
        flaky=accepted.check_note == FLAKY,
        accepted_red=accepted.check_note == ACCEPTED_RED,
        reviewer=reviewed.reviewer,
        review_verdict=reviewed.review_verdict,
        review_summary=reviewed.review_summary,
        worked_by=tuple(worked_by) if len({run.agent for run in runs}) > 1 else (),
        repairs=sum(
            one.outcome in (Outcome.NEEDS_REPAIR, Outcome.DONE) for one in task.history[:-1] if one.error
        ),
    )
