"""Labelled issues become tasks, and those whose approval is taken back are cancelled."""

from collections.abc import Sequence

from orchestra.integrations.github import status, templates, untrusted
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.client.records import Comment, Event, Issue
from orchestra.integrations.github.ingest import enqueue, trust
from orchestra.integrations.github.ingest.dependencies import Dependencies, Wait
from orchestra.integrations.github.jobs import STATUSES, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync

_RELABEL = "A trusted person can apply the label again."
LONGEST_COMMENTS = 32 << 10


def ingest(repo: RepoSync, label: str, taken: int = 0) -> None:
    """`taken` tasks count against the limit already."""
    known = {job.key: job for job in cancel_withdrawn(repo)}
    labelled, skipped = repo.api.labelled_issues(label), []
    dependencies = Dependencies(repo, labelled, list(known.values()))
    for issue in labelled:
        with repo.noting_errors(f"#{issue.number}"):
            taken += _maybe_queue(repo, issue, label, known, dependencies, taken)
        # Every outcome adds a note, so the last one is about this issue.
        note = repo.notes[-1]
        if note.action == "skip" and note.reason not in ("already-queued", "pull-request"):
            why = ": ".join(filter(None, [note.reason, note.detail]))
            skipped.append(status.JobStatus(note.subject, issue.title, "", "skipped", why))
    if not repo.dry_run:
        repo.database.write(status.record_skipped, repo.key, skipped)


def _maybe_queue(
    repo: RepoSync, issue: Issue, label: str, known: dict[str, Job], dependencies: Dependencies, taken: int
) -> bool:
    def skip(reason: str, detail: str = "") -> bool:
        repo.skip(subject, reason, detail)
        return False

    subject = f"#{issue.number}"
    if issue.pull_request is not None:
        return skip("pull-request")
    events = repo.api.events(issue.number)
    approval = trust.last_label_event(events, label)
    if approval is None:
        return skip("no-label-event")
    key = f"issue:{issue.number}@{approval.id}"
    if key in known:
        return skip("already-queued", f"Task {known[key].id8}: {known[key].status}.")
    if not trust.is_trusted(repo, approval.actor):
        who = approval.actor.login if approval.actor else "A deleted account"
        return skip("untrusted-labeler", f"{who} applied the label. {_RELABEL}")
    is_new_to_us = not any(job.kind == Kind.ISSUE and job.number == issue.number for job in known.values())
    comments = repo.api.comments(issue.number)
    if _was_handled(repo, comments, approval, events if is_new_to_us else ()):
        return skip("already-handled", _RELABEL)
    # Before the approved text is read, which uses quota on every pass.
    if isinstance(start := dependencies.start_of(issue), Wait):
        return skip(*start)
    if not enqueue.has_room(repo, subject, taken):
        return False
    text = repo.api.issue_text(issue.number)
    if not trust.has_only_trusted_edits(repo, approval, events, text):
        return skip("edited-after-label", _RELABEL)
    if text.body != issue.body:
        start = dependencies.start_of(issue.model_copy(update={"body": text.body}))
        if isinstance(start, Wait):
            return skip(*start)
    # The title was read before the events, so they show any untrusted change to it.
    words = f"Title: {untrusted.visible(issue.title)}\n\n{untrusted.cut(untrusted.as_rendered(text.body))}"
    job = Job(
        key=key,
        kind=Kind.ISSUE,
        number=issue.number,
        generation=approval.id,
        label=label,
        title=f"{subject} {untrusted.title(issue.title, enqueue.LONGEST_TITLE - len(subject) - 1)}",
        url=issue.html_url,
        brief=untrusted.fenced("issue", words) + _trusted_comments(repo, comments),
        last_comment=max((comment.id for comment in comments), default=0),
        base=start.branch,
        options=start.options,
    )
    source = {"kind": "github_issue", "number": job.number, "url": job.url, "gen": job.generation}
    enqueue.queue_job(repo, job, f"gh-issue:{repo.name}#{job.number}@{job.generation}", source)
    return True


def _trusted_comments(repo: RepoSync, comments: Sequence[Comment]) -> str:
    """If they do not all fit, the newest."""
    theirs = (one for one in comments if not trust.is_our_comment(repo, one))
    said = [words for one in theirs if (words := trust.words_of(one)) and trust.is_trusted(repo, one.user)]
    while sum(map(len, said)) > LONGEST_COMMENTS:
        del said[0]
    return "\n\n" + untrusted.fenced("comments", "\n\n".join(said)) if said else ""


def _was_handled(
    repo: RepoSync, comments: Sequence[Comment], approval: Event, events: Sequence[Event]
) -> bool:
    """Whether a comment or status label shows that hyperpanes, or another database, handled it."""
    statuses = {f"{prefix}:{word}".casefold() for prefix in ("hp", repo.settings.prefix) for word in STATUSES}
    later = events[events.index(approval) + 1 :] if events else ()
    authors = [one.actor for one in later if one.event == "labeled" and one.label.casefold() in statuses]
    for comment in comments:
        if (marker := templates.marker_in(comment.body)) and marker.generation == approval.id:
            authors.append(comment.user)
    return any(trust.is_us(repo, author) or trust.is_trusted(repo, author) for author in authors)


def cancel_withdrawn(repo: RepoSync) -> list[Job]:
    """Returns all jobs. A task that is done is left to the sync, which may find its pull request."""
    found = repo.jobs()
    for index, job in enumerate(found):
        if job.state.is_live and not job.ending:
            with repo.noting_errors(job.subject):
                if why := why_withdrawn(repo, job):
                    found[index] = enqueue.withdraw(repo, job, why)
    return found


def why_withdrawn(repo: RepoSync, job: Job) -> str | None:
    """It asks about the issue itself, since absence from a listing proves nothing."""
    if job.has_pull:
        pull = repo.api.pull_from(job.branch)
        return "Its pull request was closed." if pull and pull.state != "open" else None
    if job.kind != Kind.ISSUE:
        return None
    try:
        issue = repo.api.issue(job.number)
    except Gone:
        return "The issue was deleted or transferred."
    if issue.state != "open":
        return "The issue was closed."
    if not issue.has(job.label):
        return "The label was removed."
    approval = trust.last_label_event(repo.api.events(job.number), job.label)
    return "The label was applied anew." if approval and approval.id > job.generation else None
