"""Keeps one label and one comment on each issue up to date with its job's status."""

from collections.abc import Callable

from orchestra.integrations.github import templates
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.ingest import trust
from orchestra.integrations.github.jobs import STATUSES, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync


def report(repo: RepoSync, job: Job, runs_used: int = 0) -> None:
    """`runs_used` is how many follow-ups its pull request has had."""
    if repo.settings.sync_back.labels and job.kind == Kind.ISSUE:
        with repo.noting_errors(job.subject):
            _update(repo, job, "label", f"{repo.settings.prefix}:{job.status}", _label)
    if repo.settings.sync_back.comments:
        with repo.noting_errors(job.subject):
            _update(repo, job, "comment", templates.status_comment(job, repo.settings, runs_used), _comment)


def report_waiting(repo: RepoSync, number: int, why: str) -> None:
    """On an issue that has no task yet. Its task's status takes over the same comment."""
    job = Job(key="waiting", kind=Kind.ISSUE, number=number, title="", brief="", base="")
    if repo.settings.sync_back.comments:
        with repo.noting_errors(job.subject):
            _update(repo, job, "comment", templates.waiting_comment(why), _comment)


def _update(
    repo: RepoSync, job: Job, what: str, wanted: str, apply: Callable[[RepoSync, Job, str], None]
) -> None:
    def step() -> str:
        try:
            apply(repo, job, wanted)
        except Gone:
            return "gone"
        return "there"

    key, state = f"{what}:{job.number}", f"{job.key} {wanted}"
    if repo.outbox.is_settled(key, state):
        return
    if repo.dry_run:
        step()
    else:
        repo.outbox.once(key, state, step, again=True)


def _write(
    repo: RepoSync, job: Job, action: str, detail: str, write: Callable[..., None], *args: object
) -> None:
    if not repo.dry_run:
        write(*args)
    repo.note(job.subject, action, detail)


def _label(repo: RepoSync, job: Job, label: str) -> None:
    issue = repo.api.issue(job.number)
    if not issue.has(label):
        _write(repo, job, "label", label, repo.api.add_label, job.number, label)
    for other in (f"{repo.settings.prefix}:{status}" for status in STATUSES):
        if other != label and issue.has(other):
            _write(repo, job, "unlabel", other, repo.api.remove_label, job.number, other)


def _comment(repo: RepoSync, job: Job, body: str) -> None:
    ours = [
        comment
        for comment in repo.api.comments(job.number)
        if (marker := templates.marker_in(comment.body))
        and marker.is_ours
        and trust.is_us(repo, comment.user)
    ]
    first_line = body.partition("\n")[0]
    if not ours:
        _write(repo, job, "comment", first_line, repo.api.add_comment, job.number, body)
    elif ours[0].body.replace("\r\n", "\n").strip() != body:
        _write(repo, job, "comment", first_line, repo.api.edit_comment, ours[0], body)
    for duplicate in ours[1:]:
        _write(repo, job, "delete", "A duplicate of our comment.", repo.api.delete_comment, duplicate)
