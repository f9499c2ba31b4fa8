"""A job is one piece of work from GitHub, from its task to its pull request. It outlives the task."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict
from sqlalchemy import func, select, tuple_, update

from orchestra import events
from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.plan.subtasks import ran_with
from orchestra.queue import queries
from orchestra.queue.receipt import receipt_of
from orchestra.queue.task import Outcome, State, Task, Waiting, attempt_ref
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import jobs
from orchestra.store.schema.queue import IN_QUEUE, IS_CURRENT, tasks
from orchestra.store.sql import among, text


class Kind(StrEnum):
    ISSUE = "issue"
    CI = "ci_failure"
    FOLLOW_UP = "follow_up"
    # Merges its base into a pull request.
    UPDATE = "update"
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
    # Why an update was not made.
    MAX_FOLLOW_UPS = "max-follow-ups"
    BASE_FAILING = "base-failing"
    BASE_CLOSED = "base-closed"


class Verdict(BaseModel):
    approved: bool
    risk: int
    summary: str


class Assembled(BaseModel):
    """What was made of the commits of a job's tasks."""

    heads: tuple[str, ...]
    # Their merge.
    work: str
    # That work, as it goes on the branch.
    commit: str
    # The branch's tip at the time, for a redo.
    onto: str | None = None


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
    # The reviews, comments, failed checks or merge that it answers.
    answers: tuple[str, ...] = ()
    # Those that still await a reply, each with its thread. Only a comment on a line has one.
    unreplied: dict[str, int | None] = {}
    # The id of the issue's last comment when it was queued. Later ones are feedback.
    last_comment: int | None = None
    # Of an update: the pull request's head, and the tip of `base` that is merged into it.
    parents: tuple[str, ...] = ()

    # The budget scopes that pay for the review of a goal, which has no task of its own.
    payers: tuple[str, ...] = ()

    task_id: str = ""
    queue: str = ""
    state: State = State.QUEUED
    attempt: int = 0
    commit: str | None = None
    # By id, the commit of each subtask, or the ref that holds it. It is empty until the subtask is done.
    subtasks: dict[str, str] = {}
    # The tasks that a redo replaced. Their subtasks still count.
    replaced: tuple[str, ...] = ()
    # How its task was set up, checked and confined, as the JSON of a `Spec`.
    options: str = "{}"
    # What a person said in a redo.
    feedback: str = ""
    # These three hold no paths or secrets, so they may be posted.
    failure: str = ""
    receipt: str = ""
    summary: str = ""

    assembled: Assembled | None = None
    # How often an agent was asked to make its parts fit together.
    repairs: int = 0
    # After a redo: the earlier work, which the branch has already.
    published: str | None = None
    # The head and the base's tip when its pull request was last found to need no update.
    mergeable_at: tuple[str, ...] = ()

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
        names = {Kind.ISSUE: "#{}", Kind.CI: "run {}", Kind.FOLLOW_UP: "PR #{}", Kind.UPDATE: "PR #{}"}
        return names[self.kind].format(self.number) if self.kind in names else f"goal {self.title}"

    @property
    def is_follow_up(self) -> bool:
        """It adds to the pull request that another job opened."""
        return self.kind in (Kind.FOLLOW_UP, Kind.UPDATE)

    @property
    def has_pull(self) -> bool:
        return self.is_follow_up or self.pull_number is not None

    @property
    def pushed(self) -> str | None:
        return self.assembled.commit if self.assembled else self.commit

    @property
    def is_under_way(self) -> bool:
        return self.ending is None and not self.state.has_failed

    @property
    def status(self) -> str:
        """The word in its status label, such as `hp:working`."""
        if self.ending in (Ending.MAX_FOLLOW_UPS, Ending.BASE_FAILING, Ending.BASE_CLOSED):
            return "waiting"
        if self.ending in (Ending.WITHDRAWN, Ending.BRANCH_MOVED) or self.state == State.CANCELLED:
            return "cancelled"
        if self.ending in (Ending.REVIEW_BLOCKED, Ending.CLOSES_OTHERS) or self.state.has_failed:
            return "failed"
        return "done" if self.ending else "queued" if self.state == State.QUEUED else "working"


STATUSES = ("queued", "working", "done", "failed", "cancelled")
PASSED, UNVERIFIED = "passed", "none, so it is unverified"
_FAILURES: dict[str, str] = {
    Outcome.TIMEOUT: "It ran out of time.",
    Outcome.CHECK_FAILED: "Its check did not pass.",
    Outcome.SETUP_FAILED: "Its setup did not pass.",
    Outcome.CONFLICT: "The conflicts were not resolved.",
    Outcome.NO_CHANGE: "The agent changed nothing.",
    Outcome.BASE_FAILING: "The check fails on the base already.",
}

_OF_REPO = select(jobs.c.record).where(jobs.c.repo == text("repo_key")).order_by(jobs.c.position)
_ONE = _OF_REPO.where(jobs.c.key == text("job_key"))
_REPLACED = select(tasks.c.id).where(among(tasks.c.id, "ids"), ~IS_CURRENT)
_OLD = tasks.alias("earlier")
# A redo has the same payload as the task that it replaces, and that holds a random tag.
_VERSIONS = queries.selecting(
    tuple_(tasks.c.queue, tasks.c.payload).in_(
        select(*_OLD.c["queue", "payload"]).where(_OLD.c.id == text("old"))
    )
)
# A task pays for every task under it, however deep.
_UNDER = queries.selecting(IN_QUEUE, tasks.c.goal.is_(None), tasks.c.payers.like(text("pattern")))
_LONGEST_SUMMARY = 20_000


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


def add_new(tx: Transaction, repo: str, job: Job) -> bool:
    """False if another job has its key."""
    lock(tx, repo)
    if is_new := get(tx, repo, job.key) is None:
        add(tx, repo, job)
    return is_new


def change(tx: Transaction, repo: str, key: str, changes: dict[str, Any]) -> Job:
    """Update only the given fields, because an ingest and a sync may change a job at the same time."""
    lock(tx, repo)
    job = get(tx, repo, key)
    assert job
    job = job.model_copy(update=changes)
    tx.run(update(jobs).where(jobs.c.repo == repo, jobs.c.key == key).values(record=job.model_dump_json()))
    return job


def newest(found: list[Job]) -> list[Job]:
    """The last job of each issue, and the last follow-up or update of each pull request."""
    return list({job.subject: job for job in found if job.kind == Kind.ISSUE or job.is_follow_up}.values())


def follow_ups_of(found: Sequence[Job], pull_number: int) -> list[Job]:
    return [job for job in found if job.is_follow_up and job.number == pull_number]


def first_of(found: Sequence[Job], job: Job) -> Job:
    """The job that opened its pull request."""
    return next(one for one in found if one.pull_number == job.number) if job.is_follow_up else job


def runs_used(follow_ups: Sequence[Job]) -> int:
    """How many count against `followUp.max`. An update that needed no agent does not."""
    return sum(bool(job.task_id) for job in follow_ups)


def sent_back(tx: Transaction, found: Sequence[Job]) -> list[Job]:
    """Those whose task, or one of whose subtasks, has been replaced by a redo."""
    ids = [one for job in found for one in (job.task_id, *job.subtasks)]
    replaced = set(tx.values(_REPLACED, ids=ids))
    return [job for job in found if replaced.intersection([job.task_id, *job.subtasks])]


def progress(tx: Transaction, job: Job) -> dict[str, Any]:
    """The job's fields that mirror its task and subtasks. Even a done task can change, until the job ends."""
    if job.ending or not job.task_id or job.kind == Kind.GOAL:
        return {}
    is_replaced = tx.values(_REPLACED, ids=[job.task_id])
    versions = (
        queries.load(tx, _VERSIONS, old=job.task_id) if is_replaced else queries.by_ids(tx, [job.task_id])
    )
    if versions:
        *earlier, task = versions
        replaced = tuple(dict.fromkeys([*job.replaced, *(one.id for one in earlier)]))
        changes = {**_of_task(queries.with_history(tx, task)), "replaced": replaced}
    elif job.state == State.DONE or job.commit:
        changes = {"state": State.DONE}
    else:
        state, attempt = _ending_of_purged(tx, job.task_id)
        changes = {
            "state": state or (State.CANCELLED if job.state.is_live else job.state),
            "attempt": attempt,
        }
    return changes | _of_subtasks(tx, job.model_copy(update=changes))


def _of_task(task: Task) -> dict[str, Any]:
    is_done = task.state == State.DONE
    return {
        "task_id": task.id,
        "queue": task.queue,
        "state": task.state,
        "attempt": task.claims,
        "commit": task.head,
        "options": options(task),
        "feedback": (task.spec and task.spec.feedback) or "",
        "failure": _failure(task),
        "receipt": receipt(task) if is_done else "",
        "summary": summary(task) if is_done else "",
    }


def _of_subtasks(tx: Transaction, job: Job) -> dict[str, Any]:
    """A job is done when they are too. One that was cancelled is left out."""
    patterns = (f"%task:{one}%" for one in (*job.replaced, job.task_id))
    found = [task for one in patterns for task in queries.load(tx, _UNDER, queue_name=job.queue, pattern=one)]
    commits = {}
    for purged in sorted(job.subtasks.keys() - {task.id for task in found}):
        state, attempt = (State.DONE, 0) if job.subtasks[purged] else _ending_of_purged(tx, purged)
        if state == State.DONE:
            commits[purged] = job.subtasks[purged] or attempt_ref(purged[:8], attempt, "head")
    replaced = set(tx.values(_REPLACED, ids=[task.id for task in found])) if found else set()
    wanted = [task for task in found if task.id not in replaced and task.state != State.CANCELLED]
    changes: dict[str, Any] = {"subtasks": commits | {task.id: task.head or "" for task in wanted}}
    if job.state != State.DONE or not wanted:
        return changes
    for task in wanted:
        if task.state.has_failed or task.waiting == Waiting.DEPENDENCY_FAILED:
            return changes | {"state": State.FAILED, "failure": f"Its subtask `{task.id8}` did not finish."}
    if any(task.state.is_live for task in wanted):
        return changes | {"state": State.CLAIMED}
    receipts = [f"\nsubtask {task.id8}\n{receipt(queries.with_history(tx, task))}" for task in wanted]
    return changes | {"receipt": "\n".join([job.receipt.partition("\n\n")[0], *receipts])}


def _ending_of_purged(tx: Transaction, task_id: str) -> tuple[State | None, int]:
    """Its last event still says how it ended, and which attempt's ref holds the accepted commit."""
    ends = [event for event in events.read(tx, limit=100_000, task_id=task_id) if event.state]
    if ends and not (state := State(ends[-1].state or "")).is_live:
        return state, ends[-1].attempt or 0
    return None, 0


def options(task: Task) -> str:
    """What it takes to check its work again, also after a purge. The task needs its history."""
    spec = ran_with(task)
    kept = Spec(setup=spec.setup, check=spec.check, copy=spec.copy, cwd=spec.cwd)
    return confinement.of(task).over(kept).to_json()


def summary(task: Task) -> str:
    """Its agent's last message, with paths in its checkout made relative to that."""
    said = (task.result or "")[:_LONGEST_SUMMARY]
    return re.sub(rf"/[^\s`(]*{task.id8}[^\s`/]*/tree\b/?", "", "" if said == "ok" else said).strip()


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
        "check": PASSED if found.verified else UNVERIFIED,
        "attempts": found.attempts,
        "agent": found.agent and found.agent + (f" ({found.model})" if found.model else ""),
        "cost": found.runs and cost + (f", {found.tokens:,} tokens" if found.tokens else ""),
        "denied calls": len(found.denied),
        "edited tests": ", ".join(found.edited_tests[:20]),
    }
    return "\n".join(f"{name}: {value}" for name, value in lines.items() if value)
