"""One status label and one status comment. They tell the present state, not its history."""

from collections.abc import Callable

from orchestra.integrations.github import trust, wording
from orchestra.integrations.github.errors import Gone
from orchestra.integrations.github.jobs import STATUSES, Job, Kind
from orchestra.integrations.github.site import Site


def report(site: Site, job: Job) -> None:
    if site.settings.sync_back.labels and job.kind == Kind.ISSUE:
        with site.attending(job.subject):
            _bring_about(site, job, "label", f"{site.settings.prefix}:{job.status}", _label)
    if site.settings.sync_back.comments:
        with site.attending(job.subject):
            _bring_about(site, job, "comment", wording.status_comment(job, site.settings), _comment)


def _bring_about(
    site: Site, job: Job, what: str, wanted: str, mend: Callable[[Site, Job, str], None]
) -> None:
    def step() -> str:
        try:
            mend(site, job, wanted)
        except Gone:
            return "gone"
        return "there"

    key, state = f"{what}:{job.number}", f"{job.key} {wanted}"
    if site.outbox.is_settled(key, state):
        return
    if site.dry_run:
        step()
    else:
        site.outbox.once(key, state, step, again=True)


def _write(site: Site, job: Job, action: str, detail: str, write: Callable[..., None], *args: object) -> None:
    if not site.dry_run:
        write(*args)
    site.note(job.subject, action, detail)


def _label(site: Site, job: Job, label: str) -> None:
    issue = site.api.issue(job.number)
    if not issue.has(label):
        _write(site, job, "label", label, site.api.add_label, job.number, label)
    for other in (f"{site.settings.prefix}:{status}" for status in STATUSES):
        if other != label and issue.has(other):
            _write(site, job, "unlabel", other, site.api.remove_label, job.number, other)


def _comment(site: Site, job: Job, body: str) -> None:
    ours = [
        comment
        for comment in site.api.comments(job.number)
        if (marker := wording.marker_in(comment.body)) and marker.is_ours and trust.is_us(site, comment.user)
    ]
    first_line = body.partition("\n")[0]
    if not ours:
        _write(site, job, "comment", first_line, site.api.add_comment, job.number, body)
    elif ours[0].body.replace("\r\n", "\n").strip() != body:
        _write(site, job, "comment", first_line, site.api.edit_comment, ours[0], body)
    for duplicate in ours[1:]:
        _write(site, job, "delete", "A duplicate of our comment.", site.api.delete_comment, duplicate)
