"""`github status`: the status of each job and skipped issue, read from the database alone."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from sqlalchemy import select, update

from orchestra.config.github import Repo
from orchestra.integrations.github import jobs, task_state
from orchestra.integrations.github.jobs import Job
from orchestra.queue import queries
from orchestra.queue.task import State
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import repos

BLOCKED, CYCLE = "blocked", "dependency-cycle"


@dataclass(frozen=True)
class JobStatus:
    subject: str
    title: str
    # Empty for an issue that was skipped.
    task_id: str
    status: str
    detail: str


def record_skipped(tx: Transaction, repo: str, skipped: Sequence[JobStatus]) -> None:
    tx.run(update(repos).where(repos.c.repo == repo).values(held=json.dumps(list(map(astuple, skipped)))))


def waiting_for_dependencies(tx: Transaction, repo: str) -> dict[int, str]:
    """The issues that the last ingest held back for their dependencies, each with why."""
    held = (
        JobStatus(*one)
        for one in json.loads(tx.value(select(repos.c.held).where(repos.c.repo == repo)) or "[]")
    )
    details = ((one.subject, *one.detail.partition(": ")) for one in held)
    return {int(subject[1:]): why for subject, reason, _, why in details if reason in (BLOCKED, CYCLE)}


def job_statuses(tx: Transaction, name: str, settings: Repo) -> list[JobStatus]:
    """The newest job of each issue, run, pull request and goal, and then the issues that were skipped."""
    found = []
    for repo, known_as, held in tx.rows(select(repos.c.repo, repos.c.name, repos.c.held)):
        if known_as.casefold() == name.casefold() and repo.startswith(f"{settings.api_url}#"):
            for job in {job.subject: job for job in jobs.of_repo(tx, repo)}.values():
                job = job.model_copy(update=task_state.progress(tx, job))
                found.append(JobStatus(job.subject, job.title, job.task_id, job.status, _detail(tx, job)))
            found += [JobStatus(*one) for one in json.loads(held or "[]")]
    return list({one.subject: one for one in found}.values())


def _detail(tx: Transaction, job: Job) -> str:
    if job.ending:
        summary = job.verdict.summary if job.verdict and not job.verdict.approved else ""
        return f"{job.ending} {job.pull_url or summary or ' '.join(job.also_closes)}".strip()
    if job.state == State.DONE:
        return job.waiting or "The next sync publishes it."
    if job.commit and job.state.is_live:
        return "It waits for its subtasks."
    waits = (f"It waits: {task.waiting}." for task in queries.by_ids(tx, [job.task_id]) if task.waiting)
    return next(waits, job.failure)
