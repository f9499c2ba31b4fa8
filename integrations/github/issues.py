"""Labelled issues become tasks, and those whose approval is taken back are cancelled."""

from collections.abc import Sequence

from orchestra.integrations.github import intake, status, trust, untrusted, wording
from orchestra.integrations.github.errors import Gone
from orchestra.integrations.github.jobs import STATUSES, Job, Kind
from orchestra.integrations.github.records import Event, Issue
from orchestra.integrations.github.site import Site

_RELABEL = "A trusted person can apply the label again."


def ingest(site: Site, label: str) -> None:
    known = {job.key: job for job in cancel_withdrawn(site)}
    taken, held = 0, []
    for issue in site.api.labelled_issues(label):
        with site.attending(f"#{issue.number}"):
            taken += _consider(site, issue, label, known, taken)
        # Whatever became of it, its note is the last.
        note = site.notes[-1]
        if note.action == "skip" and note.reason not in ("already-queued", "pull-request"):
            why = ": ".join(filter(None, [note.reason, note.detail]))
            held.append(status.Standing(note.subject, issue.title, "", "skipped", why))
    if not site.dry_run:
        site.database.write(status.note_held, site.key, held)


def _consider(site: Site, issue: Issue, label: str, known: dict[str, Job], taken: int) -> bool:
    def skip(reason: str, detail: str = "") -> bool:
        site.skip(subject, reason, detail)
        return False

    subject = f"#{issue.number}"
    if issue.pull_request is not None:
        return skip("pull-request")
    events = site.api.events(issue.number)
    approval = trust.labelling(events, label)
    if approval is None:
        return skip("no-label-event")
    key = f"issue:{issue.number}@{approval.id}"
    if key in known:
        return skip("already-queued", f"Task {known[key].id8}: {known[key].status}.")
    if not trust.is_trusted(site, approval.actor):
        who = approval.actor.login if approval.actor else "A deleted account"
        return skip("untrusted-labeler", f"{who} applied the label. {_RELABEL}")
    is_new_to_us = not any(job.kind == Kind.ISSUE and job.number == issue.number for job in known.values())
    if _was_handled(site, issue, approval, events if is_new_to_us else ()):
        return skip("already-handled", _RELABEL)
    if not intake.has_room(site, subject, taken):
        return False
    text = site.api.issue_text(issue.number)
    if not trust.is_untouched(site, approval, events, text):
        return skip("edited-after-label", _RELABEL)
    # The title is the listing's, which is older than the events that vouch for it.
    words = f"Title: {untrusted.visible(issue.title)}\n\n{untrusted.cut(untrusted.as_rendered(text.body))}"
    job = Job(
        key=key,
        kind=Kind.ISSUE,
        number=issue.number,
        generation=approval.id,
        label=label,
        title=f"{subject} {untrusted.title(issue.title, intake.LONGEST_TITLE - len(subject) - 1)}",
        url=issue.html_url,
        brief=untrusted.fenced("issue", words),
        base=site.settings.base,
    )
    source = {"kind": "github_issue", "number": job.number, "url": job.url, "gen": job.generation}
    intake.admit(site, job, f"gh-issue:{site.name}#{job.number}@{job.generation}", source)
    return True


def _was_handled(site: Site, issue: Issue, approval: Event, events: Sequence[Event]) -> bool:
    """By hyperpanes, or by us with another database: its comment says so, or else its status label."""
    statuses = {f"{prefix}:{word}".casefold() for prefix in ("hp", site.settings.prefix) for word in STATUSES}
    later = events[events.index(approval) + 1 :] if events else ()
    authors = [one.actor for one in later if one.event == "labeled" and one.label.casefold() in statuses]
    for comment in site.api.comments(issue.number):
        if (marker := wording.marker_in(comment.body)) and marker.generation == approval.id:
            authors.append(comment.user)
    return any(trust.is_us(site, author) or trust.is_trusted(site, author) for author in authors)


def cancel_withdrawn(site: Site) -> list[Job]:
    """All the jobs afterwards. A task that is done is left to the sync, which may find its pull request."""
    found = site.jobs()
    for index, job in enumerate(found):
        if job.state.is_live and not job.ending:
            with site.attending(job.subject):
                if why := why_withdrawn(site, job):
                    found[index] = intake.withdraw(site, job, why)
    return found


def why_withdrawn(site: Site, job: Job) -> str | None:
    """It asks about the issue itself, since absence from a listing proves nothing."""
    if job.kind == Kind.FOLLOW_UP:
        pull = site.api.pull_from(job.branch)
        return "Its pull request was closed." if pull and pull.state != "open" else None
    if job.kind != Kind.ISSUE:
        return None
    try:
        issue = site.api.issue(job.number)
    except Gone:
        return "The issue was deleted or transferred."
    if issue.state != "open":
        return "The issue was closed."
    if not issue.has(job.label):
        return "The label was removed."
    approval = trust.labelling(site.api.events(job.number), job.label)
    return "The label was applied anew." if approval and approval.id > job.generation else None
