"""Where each issue stands, from the database alone."""

from dataclasses import dataclass

from orchestra.config.github import Repo
from orchestra.integrations.github import jobs, lease
from orchestra.integrations.github.jobs import Job
from orchestra.queue import queries
from orchestra.queue.task import State
from orchestra.store.engine import Transaction


@dataclass(frozen=True)
class Standing:
    subject: str
    title: str
    task_id: str
    status: str
    detail: str


def standings(tx: Transaction, name: str, settings: Repo) -> list[Standing]:
    """The newest job of each issue, run, pull request and goal, newest first."""
    found = [job for repo in lease.find_repo(tx, settings.api_url, name) for job in jobs.of_repo(tx, repo)]
    newest = {job.subject: job for job in found}.values()
    current = (job.model_copy(update=jobs.progress(tx, job)) for job in reversed(newest))
    return [Standing(job.subject, job.title, job.task_id, job.status, _detail(tx, job)) for job in current]


def _detail(tx: Transaction, job: Job) -> str:
    if job.ending:
        summary = job.verdict.summary if job.verdict and not job.verdict.approved else ""
        return f"{job.ending} {job.pull_url or summary}".strip()
    if job.state == State.DONE:
        return job.waiting or "The next sync publishes it."
    waits = (f"It waits: {task.waiting}." for task in queries.by_ids(tx, [job.task_id]) if task.waiting)
    return next(waits, job.failure)
