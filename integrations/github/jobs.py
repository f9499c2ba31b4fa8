"""A job is one piece of work from GitHub, from its task to its pull request. It outlives the task."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict
from sqlalchemy import func, select, tuple_, update

from orchestra import events
from orchestra.queue import queries
from orchestra.queue.receipt import receipt_of
from orchestra.queue.task import Outcome, State, Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import jobs
from orchestra.store.schema.queue import tasks
from orchestra.store.sql import constant, text


class Kind(StrEnum):
    ISSUE = "issue"
    CI = "ci_failure"
    FOLLOW_UP = "follow_up"
    GOAL = "goal"


class Ending(StrEnum):
    """How a job ended. A job whose task failed has not ended, because the task may be retried."""

    PR_OPENED = "pr-opened"
    PR_EXISTS = "pr-exists"
    PUSHED = "pushed"
    NO_COMMITS = "no-commits"
    PR_DISABLED = "pr-disabled"
    REVIEW_BLOCKED = "review-blocked"
    CLOSES_OTHERS = "closes-others"
    WITHDRAWN = "withdrawn"
    BRANCH_MOVED = "branch-moved"


class Verdict(BaseModel):
    approved: bool
    risk: int
    summary: str


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    key: str
    kind: Kind
    # The issue, the run, or the pull request that is followed up.
    number: int = 0
    # The label's event, the run's attempt, or which follow-up this is.
    generation: int = 0
    label: str = ""
    title: str
    url: str = ""
    # The request as it was when queued, wrapped by `untrusted.fenced`.
    brief: str
    base: str
    start: str | None = None
    branch: str = ""
    # The reviews, comments and failed commits that a follow-up answers.
    answers: tuple[str, ...] = ()

    # The budget scopes that pay for the review of a goal, which has no task of its own.
    payers: tuple[str, ...] = ()

    task_id: str = ""
    state: State = State.QUEUED
    attempt: int = 0
    commit: str | None = None
    # These two hold no paths or secrets, so they may be posted.
    failure: str = ""
    receipt: str = ""

    verdict: Verdict | None = None
    # Other issues that its commit messages would close.
    also_closes: tuple[str, ...] = ()
    ending: Ending | None = None
    pull_number: int | None = None
    pull_url: str = ""
    # Why it is not published yet. Never posted.
    waiting: str = ""

    @property
    def id8(self) -> str:
        return self.task_id[:8]

    @property
    def subject(self) -> str:
        names = {Kind.ISSUE: "#{}", Kind.CI: "run {}", Kind.FOLLOW_UP: "PR #{}"}
        return names[self.kind].format(self.number) if self.kind in names else f"goal {self.title}"

    @property
    def is_under_way(self) -> bool:
        return self.ending is None and not self.state.has_failed

    @property
    def status(self) -> str:
        """The word in its status label, such as `hp:working`."""
        if self.ending in (Ending.WITHDRAWN, Ending.BRANCH_MOVED) or self.state == State.CANCELLED:
            return "cancelled"
        if self.ending in (Ending.REVIEW_BLOCKED, Ending.CLOSES_OTHERS) or self.state.has_failed:
            return "failed"
        return "done" if self.ending else "queued" if self.state == State.QUEUED else "working"


STATUSES = ("queued", "working", "done", "failed", "cancelled")
_FAILURES: dict[str, str] = {
    Outcome.TIMEOUT: "It ran out of time.",
    Outcome.CHECK_FAILED: "Its check did not pass.",
    Outcome.SETUP_FAILED: "Its setup did not pass.",
    Outcome.NO_CHANGE: "The agent changed nothing.",
    Outcome.BASE_FAILING: "The check fails on the base already.",
}

_OF_REPO = select(jobs.c.record).where(jobs.c.repo == text("repo_key")).order_by(jobs.c.position)
_ONE = _OF_REPO.where(jobs.c.key == text("job_key"))
_IS_REPLACED = select(tasks.c.replaced).where(tasks.c.id == text("old"))
_OLD = tasks.alias("earlier")
_SUCCESSOR = queries.selecting(
    tasks.c.replaced == constant(0),
    tuple_(tasks.c.queue, tasks.c.payload).in_(
        select(*_OLD.c["queue", "payload"]).where(_OLD.c.id == text("old"))
    ),
)


def of_repo(tx: Transaction, repo: str) -> list[Job]:
    """Oldest first."""
    return [Job.model_validate_json(record) for record in tx.values(_OF_REPO, repo_key=repo)]


def get(tx: Transaction, repo: str, key: str) -> Job | None:
    record = tx.value(_ONE, repo_key=repo, job_key=key)
    return Job.model_validate_json(record) if record else None


def lock(tx: Transaction, repo: str) -> None:
    tx.lock(f"github-jobs:{repo}")


def add(tx: Transaction, repo: str, job: Job) -> None:
    """The caller must hold `lock`."""
    position = tx.value(select(func.count()).where(jobs.c.repo == repo))
    tx.insert(jobs, {"repo": repo, "key": job.key, "position": position, "record": job.model_dump_json()})


def change(tx: Transaction, repo: str, key: str, changes: dict[str, Any]) -> Job:
    """Update only the given fields, because an ingest and a sync may change a job at the same time."""
    lock(tx, repo)
    job = get(tx, repo, key)
    assert job
    job = job.model_copy(update=changes)
    tx.run(update(jobs).where(jobs.c.repo == repo, jobs.c.key == key).values(record=job.model_dump_json()))
    return job


def newest(found: list[Job], *kinds: Kind) -> list[Job]:
    """The last job of each issue or pull request."""
    return list({(job.kind, job.number): job for job in found if job.kind in kinds}.values())


def progress(tx: Transaction, job: Job) -> dict[str, Any]:
    """The job's fields that mirror its task. Even a done task can change, until the job ends."""
    if job.ending:
        return {}
    for task in queries.by_ids(tx, [job.task_id]):
        task = queries.with_history(tx, _successor(tx, task))
        return {
            "task_id": task.id,
            "state": task.state,
            "attempt": task.claims,
            "commit": task.head,
            "failure": _failure(task),
            "receipt": receipt(task) if task.state == State.DONE else "",
        }
    if job.state == State.DONE:
        return {}
    # Purged. Its last event still says how it ended, and which attempt's ref holds the accepted commit.
    ends = [event for event in events.read(tx, limit=100_000, task_id=job.task_id) if event.state]
    if ends and not State(ends[-1].state or "").is_live:
        return {"state": State(ends[-1].state or ""), "attempt": ends[-1].attempt or 0}
    return {"state": State.CANCELLED} if job.state.is_live else {}


def _successor(tx: Transaction, task: Task) -> Task:
    """The task that replaced this one in a redo. It has the same payload, which holds a random tag."""
    found = queries.load(tx, _SUCCESSOR, old=task.id) if tx.value(_IS_REPLACED, old=task.id) else []
    return found[-1] if found else task


def _failure(task: Task) -> str:
    """Never the error itself, which may hold paths and secrets."""
    if not task.state.has_failed or not task.history:
        return ""
    last = task.history[-1]
    return _FAILURES.get(last.outcome or "") or (
        f"It exited with {last.exit_code}." if last.exit_code else ""
    )


def receipt(task: Task) -> str:
    """Without the text of its check or of the calls that it was denied, which may hold local paths."""
    found = receipt_of(task)
    cost = "unknown" if found.cost_usd is None else f"${found.cost_usd:.2f}"
    if found.cost_usd is not None and found.unpriced_runs:
        cost = f"at least {cost}"
    if found.estimated_runs:
        cost += " (estimated)"
    lines = {
        "check": "passed" if found.verified else "none, so it is unverified",
        "attempts": found.attempts,
        "agent": found.agent and found.agent + (f" ({found.model})" if found.model else ""),
        "cost": found.runs and cost + (f", {found.tokens:,} tokens" if found.tokens else ""),
        "denied calls": len(found.denied),
        "edited tests": ", ".join(found.edited_tests[:20]),
    }
    return "\n".join(f"{name}: {value}" for name, value in lines.items() if value)
