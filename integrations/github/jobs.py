"""A job is one piece of work from GitHub, from its task to its pull request. It outlives the task."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict
from sqlalchemy import func, select, update

from orchestra.config.github import FollowUp
from orchestra.options import Spec
from orchestra.queue.task import State
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import jobs
from orchestra.store.sql import text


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
    # Why an update or a follow-up was not made.
    MAX_FOLLOW_UPS = "max-follow-ups"
    BASE_FAILING = "base-failing"
    BASE_CLOSED = "base-closed"
    UP_TO_DATE = "up-to-date"


class Verdict(BaseModel):
    approved: bool
    risk: int
    summary: str


class Assembled(BaseModel):
    """What was made of the commits of a job's tasks."""

    tasks: tuple[str, ...] = ()
    heads: tuple[str, ...]
    # Their merge, without what it took to fit that onto the branch.
    work: str
    # That work, as it goes on the branch.
    commit: str
    # The branch's tip at the time, for a redo.
    onto: str | None = None


class Repair(BaseModel):
    """A subtask that makes the work of some tasks fit. It holds that work, so a redo of any outdates it."""

    tasks: tuple[str, ...]
    # Their merge, if it is the branch that it did not fit.
    work: str | None = None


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
    # Those that await a reply, or may yet get a duplicate. Only a comment on a line has a thread.
    unreplied: dict[str, int | None] = {}
    # The id of the issue's last comment when it was queued. Later ones are feedback.
    last_comment: int | None = None
    # Of an update: the pull request's head, and the tip of `base` that is merged into it.
    parents: tuple[str, ...] = ()
    # The paths that its agent had to resolve, and whether the base has all of the change by now.
    conflicts: tuple[str, ...] = ()
    leaves_nothing: bool = False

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
    # By the id of its task, oldest first.
    repaired: dict[str, Repair] = {}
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
    def tasks(self) -> tuple[str, ...]:
        return (self.task_id, *sorted(self.subtasks))

    @property
    def pushed(self) -> str | None:
        return self.assembled.commit if self.assembled else self.commit

    @property
    def has_only_answered(self) -> bool:
        return self.ending == Ending.NO_COMMITS and any(not one.startswith("ci:") for one in self.answers)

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
_OF_REPO = select(jobs.c.record).where(jobs.c.repo == text("repo_key")).order_by(jobs.c.position)
_ONE = _OF_REPO.where(jobs.c.key == text("job_key"))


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
    """The last job of each issue."""
    return list({job.number: job for job in found if job.kind == Kind.ISSUE}.values())


def follow_ups_of(found: Sequence[Job], pull_number: int) -> list[Job]:
    return [job for job in found if job.is_follow_up and job.number == pull_number]


def first_of(found: Sequence[Job], job: Job) -> Job:
    """The job that opened its pull request."""
    return next(one for one in found if one.pull_number == job.number) if job.is_follow_up else job


def confined_as(found: Iterable[Job], options: str = "{}") -> str:
    """These options, with as much isolation as any of the jobs had. For what builds on their work."""
    spec = Spec.from_json(options)
    for theirs in (Spec.from_json(job.options) for job in found):
        spec = Spec(sandbox=theirs.sandbox, network=theirs.network).over(spec)
    return spec.to_json()


def runs_used(earlier: Sequence[Job], kind: Kind, limits: FollowUp) -> int:
    """How many of a kind count against `followUp.max`. One that needed no agent, or never began, does not."""
    paid = [
        job
        for job in earlier
        if job.kind == kind and job.task_id and (job.attempt or job.ending != Ending.WITHDRAWN)
    ]
    return len(paid) - min(sum(job.has_only_answered for job in paid), limits.max_answers)
