"""Labelled issues become tasks, and those whose approval is taken back are cancelled."""

from collections.abc import Sequence

from orchestra.integrations.github import status, templates, untrusted
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.client.records import Event, Issue
from orchestra.integrations.github.ingest import enqueue, trust
from orchestra.integrations.github.jobs import STATUSES, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync

_RELABEL = "A trusted person can apply the label again."


def ingest(repo_sync: RepoSync, label: str) -> None:
    known = {job.key: job for job in cancel_withdrawn(repo_sync)}
    taken, held = 0, []
    for issue in repo_sync.api.labelled_issues(label):
        with repo_sync.holding_shared(f"#{issue.number}"):
            taken += _consider(repo_sync, issue, label, known, taken)
        # Whatever became of it, its note is the last.
        note = repo_sync.notes[-1]
        if note.action == "skip" and note.reason not in ("already-queued", "pull-request"):
            why = ": ".join(filter(None, [note.reason, note.detail]))
            held.append(status.SessionState(note.subject, issue.title, "", "skipped", why))
    if not repo_sync.dry_run:
        repo_sync.database.write(status.note_held, repo_sync.key, held)


def _consider(repo_sync: RepoSync, issue: Issue, label: str, known: dict[str, Job], taken: int) -> bool:
    def skip(reason: str, detail: str = "") -> bool:
        repo_sync.skip(subject, reason, detail)
        return False

    subject = f"#{issue.number}"
    if issue.pull_request is not None:
        return skip("pull-request")
    events = repo_sync.api.events(issue.number)
    approval = trust.labelling(events, label)
    if approval is None:
        return skip("no-label-event")
    key = f"issue:{issue.number}@{approval.id}"
    if key in known:
        return skip("already-queued", f"Task {known[key].id8}: {known[key].status}.")
    if not trust.is_trusted(repo_sync, approval.actor):
        who = approval.actor.login if approval.actor else "A deleted account"
        return skip("untrusted-labeler", f"{who} applied the label. {_RELABEL}")
    is_new_to_us = not any(job.kind == Kind.ISSUE and job.number == issue.number for job in known.values())
    if _was_handled(repo_sync, issue, approval, events if is_new_to_us else ()):
        return skip("already-handled", _RELABEL)
    if not enqueue.has_room(repo_sync, subject, taken):
        return False
    text = repo_sync.api.issue_text(issue.number)
    if not trust.is_untouched(repo_sync, approval, events, text):
        return skip("edited-after-label", _RELABEL)
    # The title is the listing's, which is older than the events that vouch for it.
    words = f"Title: {untrusted.visible(issue.title)}\n\n{untrusted.cut(untrusted.as_rendered(text.body))}"
    job = Job(
        key=key,
        kind=Kind.ISSUE,
        number=issue.number,
        generation=approval.id,
        label=label,
        title=f"{subject} {untrusted.title(issue.title, enqueue.LONGEST_TITLE - len(subject) - 1)}",
        url=issue.html_url,
        brief=untrusted.fenced("issue", words),
        base=repo_sync.settings.base,
    )
    source = {"kind": "github_issue", "number": job.number, "url": job.url, "gen": job.generation}
    enqueue.admit(repo_sync, job, f"gh-issue:{repo_sync.name}#{job.number}@{job.generation}", source)
    return True


def _was_handled(repo_sync: RepoSync, issue: Issue, approval: Event, events: Sequence[Event]) -> bool:
    """By hyperpanes, or by us with another database: its comment says so, or else its status label."""
    statuses = {
        f"{prefix}:{word}".casefold() for prefix in ("hp", repo_sync.settings.prefix) for word in STATUSES
    }
    later = events[events.index(approval) + 1 :] if events else ()
    authors = [one.actor for one in later if one.event == "labeled" and one.label.casefold() in statuses]
    for comment in repo_sync.api.comments(issue.number):
        if (marker := templates.marker_in(comment.body)) and marker.generation == approval.id:
            authors.append(comment.user)
    return any(trust.is_us(repo_sync, author) or trust.is_trusted(repo_sync, author) for author in authors)


def cancel_withdrawn(repo_sync: RepoSync) -> list[Job]:
    """All the jobs afterwards. A task that is done is left to the sync, which may find its pull request."""
    found = repo_sync.jobs()
    for index, job in enumerate(found):
        if job.state.is_live and not job.ending:
            with repo_sync.holding_shared(job.subject):
                if why := why_withdrawn(repo_sync, job):
                    found[index] = enqueue.withdraw(repo_sync, job, why)
    return found


def why_withdrawn(repo_sync: RepoSync, job: Job) -> str | None:
    """It asks about the issue itself, since absence from a listing proves nothing."""
    if job.kind == Kind.FOLLOW_UP:
        pull = repo_sync.api.pull_from(job.branch)
        return "Its pull request was closed." if pull and pull.state != "open" else None
    if job.kind != Kind.ISSUE:
        return None
    try:
        issue = repo_sync.api.issue(job.number)
    except Gone:
        return "The issue was deleted or transferred."
    if issue.state != "open":
        return "The issue was closed."
    if not issue.has(job.label):
        return "The label was removed."
    approval = trust.labelling(repo_sync.api.events(job.number), job.label)
    return "The label was applied anew." if approval and approval.id > job.generation else None
