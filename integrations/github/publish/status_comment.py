"""Keeps one label and one comment on each issue up to date, and one comment on each pull request."""

from collections.abc import Callable, Sequence

from orchestra.integrations.github import templates
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.ingest import trust
from orchestra.integrations.github.jobs import STATUSES, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync


def report(repo: RepoSync, job: Job) -> None:
    """On its issue."""
    if repo.settings.sync_back.labels:
        with repo.noting_errors(job.subject):
            _update(repo, job, "label", f"{repo.settings.prefix}:{job.status}", _label)
    _say(repo, job, templates.issue_comment(job))


def report_pull(repo: RepoSync, first: Job, follow_ups: Sequence[Job]) -> None:
    """What has happened to a pull request since `first` opened it."""
    found = (first, *follow_ups)
    if not (follow_ups or first.published):
        return
    # One that is closed is told only of work that did not reach it.
    if first.pull_number in repo.open_pulls or found[-1].status != "done":
        job = first.model_copy(update={"kind": Kind.FOLLOW_UP, "number": first.pull_number})
        _say(repo, job, templates.pull_comment(list(map(repo.redacted, found))))


def report_waiting(repo: RepoSync, number: int, why: str) -> None:
    """On an issue that has no task yet. Its task's status takes over the same comment."""
    job = Job(key="waiting", kind=Kind.ISSUE, number=number, title="", brief="", base="")
    _say(repo, job, templates.waiting_comment(why))


def _say(repo: RepoSync, job: Job, body: str) -> None:
    if repo.settings.sync_back.comments:
        with repo.noting_errors(job.subject):
            _update(repo, job, "comment", body, _comment)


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
