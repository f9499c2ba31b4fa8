"""One status label and one status comment. They tell the present state, not its history."""

from collections.abc import Callable

from orchestra.integrations.github import templates
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.ingest import trust
from orchestra.integrations.github.jobs import STATUSES, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync


def report(repo_sync: RepoSync, job: Job) -> None:
    if repo_sync.settings.sync_back.labels and job.kind == Kind.ISSUE:
        with repo_sync.holding_shared(job.subject):
            _bring_about(repo_sync, job, "label", f"{repo_sync.settings.prefix}:{job.status}", _label)
    if repo_sync.settings.sync_back.comments:
        with repo_sync.holding_shared(job.subject):
            _bring_about(
                repo_sync, job, "comment", templates.status_comment(job, repo_sync.settings), _comment
            )


def _bring_about(
    repo_sync: RepoSync, job: Job, what: str, wanted: str, mend: Callable[[RepoSync, Job, str], None]
) -> None:
    def step() -> str:
        try:
            mend(repo_sync, job, wanted)
        except Gone:
            return "gone"
        return "there"

    key, state = f"{what}:{job.number}", f"{job.key} {wanted}"
    if repo_sync.outbox.is_settled(key, state):
        return
    if repo_sync.dry_run:
        step()
    else:
        repo_sync.outbox.once(key, state, step, again=True)


def _write(
    repo_sync: RepoSync, job: Job, action: str, detail: str, write: Callable[..., None], *args: object
) -> None:
    if not repo_sync.dry_run:
        write(*args)
    repo_sync.note(job.subject, action, detail)


def _label(repo_sync: RepoSync, job: Job, label: str) -> None:
    issue = repo_sync.api.issue(job.number)
    if not issue.has(label):
        _write(repo_sync, job, "label", label, repo_sync.api.add_label, job.number, label)
    for other in (f"{repo_sync.settings.prefix}:{status}" for status in STATUSES):
        if other != label and issue.has(other):
            _write(repo_sync, job, "unlabel", other, repo_sync.api.remove_label, job.number, other)


def _comment(repo_sync: RepoSync, job: Job, body: str) -> None:
    ours = [
        comment
        for comment in repo_sync.api.comments(job.number)
        if (marker := templates.marker_in(comment.body))
        and marker.is_ours
        and trust.is_us(repo_sync, comment.user)
    ]
    first_line = body.partition("\n")[0]
    if not ours:
        _write(repo_sync, job, "comment", first_line, repo_sync.api.add_comment, job.number, body)
    elif ours[0].body.replace("\r\n", "\n").strip() != body:
        _write(repo_sync, job, "comment", first_line, repo_sync.api.edit_comment, ours[0], body)
    for duplicate in ours[1:]:
        _write(
            repo_sync, job, "delete", "A duplicate of our comment.", repo_sync.api.delete_comment, duplicate
        )
