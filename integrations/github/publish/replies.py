"""Answers each comment that a follow-up dealt with, once, where it was made."""

from collections import defaultdict
from functools import partial

from orchestra.integrations.github import jobs, templates
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.client.records import Comment
from orchestra.integrations.github.ingest import trust
from orchestra.integrations.github.jobs import Ending, Job
from orchestra.integrations.github.repo_sync import RepoSync


def send(repo: RepoSync, job: Job) -> None:
    """Comments outside a review's threads share one reply."""
    if not (job.unreplied and repo.settings.pr.enabled and job.ending in (Ending.PUSHED, Ending.NO_COMMITS)):
        return
    issue = jobs.first_of(repo.jobs(), job).number
    places: dict[tuple[int, int | None], list[str]] = defaultdict(list)
    for label, thread in job.unreplied.items():
        places[issue if label.startswith("issue:") else job.number, thread].append(label)
    for (number, thread), labels in places.items():
        if repo.dry_run:
            repo.note(job.subject, "reply", " ".join(labels))
            continue
        key = f"reply:{labels[0]}"
        with repo.noting_errors(job.subject), repo.publishing():
            repo.outbox.once(key, job.key, partial(_reply, repo, job, number, thread, labels))
            if repo.outbox.is_settled(key, job.key):
                job = repo.save(job, unreplied={k: v for k, v in job.unreplied.items() if k not in labels})
            else:  # It was sent more than once, and an earlier request may still arrive.
                for duplicate in _ours(repo, _comments(repo, number, thread) or [], labels)[1:]:
                    (repo.api.delete_reply if thread else repo.api.delete_comment)(duplicate)
                    repo.note(job.subject, "delete", "A duplicate of our reply.")


def _reply(repo: RepoSync, job: Job, number: int, thread: int | None, labels: list[str]) -> str:
    there = _comments(repo, number, thread)
    if there is None or (thread and not any(one.id == thread for one in there)):
        return "gone"
    if (said := templates.reply(repo.redacted(job), labels)) and not _ours(repo, there, labels):
        body = f"{said}\n\n{templates.reply_marker(labels[0])}"
        if thread:
            repo.api.reply(number, thread, body)
        else:
            repo.api.add_comment(number, body)
        repo.note(job.subject, "reply", " ".join(labels))
    return "there"


def _comments(repo: RepoSync, number: int, thread: int | None) -> list[Comment] | None:
    try:
        return repo.api.review_comments(number) if thread else repo.api.comments(number)
    except Gone:
        return None


def _ours(repo: RepoSync, comments: list[Comment], labels: list[str]) -> list[Comment]:
    marker = templates.reply_marker(labels[0])
    return [one for one in comments if one.body.rstrip().endswith(marker) and trust.is_us(repo, one.user)]
