"""Answers each comment that a follow-up dealt with, once, where it was made."""

from collections import defaultdict
from functools import partial

from orchestra.integrations.github import jobs, templates
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.ingest import trust
from orchestra.integrations.github.jobs import Ending, Job
from orchestra.integrations.github.repo_sync import RepoSync


def send(repo: RepoSync, job: Job) -> None:
    """Comments outside a review's threads share one reply."""
    if not job.unreplied or job.ending not in (Ending.PUSHED, Ending.NO_COMMITS):
        return
    issue = jobs.first_of(repo.jobs(), job).number
    places: dict[tuple[int, int | None], list[str]] = defaultdict(list)
    for label, thread in job.unreplied.items():
        places[issue if label.startswith("issue:") else job.number, thread].append(label)
    for (number, thread), labels in places.items():
        if repo.dry_run:
            repo.note(job.subject, "reply", " ".join(labels))
            continue
        with repo.noting_errors(job.subject):
            repo.outbox.once(
                f"reply:{labels[0]}", job.key, partial(_reply, repo, job, number, thread, labels)
            )
            job = repo.save(job, unreplied={k: v for k, v in job.unreplied.items() if k not in labels})


def _reply(repo: RepoSync, job: Job, number: int, thread: int | None, labels: list[str]) -> str:
    marker = templates.reply_marker(labels[0])
    try:
        there = repo.api.review_comments(number) if thread else repo.api.comments(number)
    except Gone:
        return "gone"
    if any(one.body.rstrip().endswith(marker) and trust.is_us(repo, one.user) for one in there):
        return "there"
    body = f"{templates.reply(job, labels)}\n\n{marker}"
    if thread is None:
        repo.api.add_comment(number, body)
    elif any(one.id == thread for one in there):
        repo.api.reply(number, thread, body)
    else:
        return "gone"
    repo.note(job.subject, "reply", " ".join(labels))
    return "there"
