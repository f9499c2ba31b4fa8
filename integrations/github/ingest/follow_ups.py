"""Trusted reviews of our pull requests, and their failed CI, become tasks on the same branch.

Each follow-up remembers what it answers, so nothing is missed or done twice after a restart.
"""

from collections.abc import Iterator
from typing import NamedTuple

from orchestra.integrations.github import jobs, templates, untrusted
from orchestra.integrations.github.client.errors import Gone
from orchestra.integrations.github.client.records import Comment, Pull
from orchestra.integrations.github.ingest import ci, enqueue, trust
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.queue.task import State

LONGEST_FEEDBACK = 64 << 10


class _Said(NamedTuple):
    label: str
    text: str
    thread: int | None


def ingest(repo: RepoSync) -> None:
    found = repo.jobs()
    for first in found:
        if first.pull_number and (pull := repo.open_pulls.get(first.pull_number)):
            with repo.noting_errors(f"PR #{pull.number}"):
                _maybe_queue(repo, first, pull, jobs.follow_ups_of(found, pull.number))


def _maybe_queue(repo: RepoSync, first: Job, pull: Pull, earlier: list[Job]) -> None:
    if any(job.is_under_way for job in (first, *earlier)):
        return
    # What was not pushed because the branch moved is asked for again, from the new tip.
    answered = {key for job in earlier if job.ending != Ending.BRANCH_MOVED for key in job.answers}
    said = list(_trusted_comments(repo, first, pull, answered))
    failures = _failed_checks(repo, pull, answered)
    if not (said or failures):
        return
    if jobs.runs_used(earlier, Kind.FOLLOW_UP, repo.settings.follow_up) >= repo.settings.follow_up.max:
        _note_limit(repo, first, pull, earlier)
        return
    # What does not fit waits for the next one.
    while len(said) > 1 and sum(len(one.text) for one in said) > LONGEST_FEEDBACK:
        said.pop()
    feedback = [one.text for one in said] + [_describe(repo, failures)] * bool(failures)
    job = enqueue.next_follow_up(
        *(first, pull, earlier, Kind.FOLLOW_UP),
        brief=first.brief + "\n\n" + untrusted.fenced("feedback", "\n\n".join(feedback)),
        # Its tip is asked of git, because GitHub's listing may lag behind a push.
        base=pull.branch,
        answers=(*(one.label for one in said), *(f"ci:{pull.commit}:{name}" for name in failures)),
        unreplied={one.label: one.thread for one in said},
    )
    # A comment may need only an answer.
    enqueue.queue_follow_up(repo, job, **({"expect_change": False} if said else {}))


def _note_limit(repo: RepoSync, first: Job, pull: Pull, earlier: list[Job]) -> None:
    """As a job without a task, so that the next sync says it on the pull request."""
    repo.skip(f"PR #{pull.number}", Ending.MAX_FOLLOW_UPS, templates.at_limit("follow-ups"))
    last = next(job for job in reversed(earlier) if job.kind == Kind.FOLLOW_UP)
    if last.ending != Ending.MAX_FOLLOW_UPS and not repo.dry_run:
        ended = {"state": State.DONE, "ending": Ending.MAX_FOLLOW_UPS}
        job = enqueue.next_follow_up(first, pull, earlier, Kind.FOLLOW_UP, base=pull.branch, **ended)
        repo.write(jobs.add_new, repo.key, job)


def _trusted_comments(repo: RepoSync, first: Job, pull: Pull, answered: set[str]) -> Iterator[_Said]:
    comments = _on_issue(repo, first) | _on_pull(repo, pull)
    threads: dict[int | None, list[str]] = {}
    for label, comment in comments.items():
        thread = comment.thread if label.startswith("line:") else None
        is_ours, words = trust.is_our_comment(repo, comment), trust.words_of(comment)
        if not words or ((label in answered or is_ours) and thread is None):
            continue
        if not (is_ours or trust.is_trusted(repo, comment.user)):
            repo.skip(
                f"PR #{pull.number}", "untrusted-reviewer", f"The {label.replace(':', ' ')} is ignored."
            )
        elif label in answered or is_ours:
            threads.setdefault(thread, []).append(f"Earlier in the same thread, {words}")
        else:
            yield _Said(label, "\n\n".join([*threads.pop(thread, []), f"[{label}] {words}"]), thread)


def _on_issue(repo: RepoSync, first: Job) -> dict[str, Comment]:
    """Those that came after its task was queued."""
    if first.last_comment is None:
        return {}
    try:
        return {
            f"issue:{one.id}": one for one in repo.api.comments(first.number) if one.id > first.last_comment
        }
    except Gone:
        return {}


def _on_pull(repo: RepoSync, pull: Pull) -> dict[str, Comment]:
    if pull.updated_at == pull.created_at:
        return {}
    reviews = repo.api.reviews(pull.number)
    said: dict[str, Comment] = {
        f"review:{one.id}": one for one in reviews if one.state in ("CHANGES_REQUESTED", "COMMENTED")
    }
    # Every comment on a line belongs to a review.
    if submitted := {one.id for one in reviews if one.state not in ("PENDING", "DISMISSED")}:
        on_lines = repo.api.review_comments(pull.number)
        said |= {f"line:{one.id}": one for one in on_lines if one.pull_request_review_id in submitted}
    return said | {f"comment:{one.id}": one for one in repo.api.comments(pull.number)}


def _failed_checks(repo: RepoSync, pull: Pull, answered: set[str]) -> dict[str, ci.Failed]:
    """None while others are pending, so that one follow-up answers them all. A late one gets its own."""
    # A stored follow-up may name the commit alone, for all of its checks.
    if f"ci:{pull.commit}" in answered:
        return {}
    failed, is_pending = ci.failed_checks(repo, pull.commit)
    failed = {name: one for name, one in failed.items() if f"ci:{pull.commit}:{name}" not in answered}
    if failed and is_pending:
        repo.skip(
            f"PR #{pull.number}", "checks-pending", "A check has failed, and others have yet to finish."
        )
        return {}
    return failed


def _describe(repo: RepoSync, failures: dict[str, ci.Failed]) -> str:
    lines = "\n".join(f"Failed check: {name} {one.detail}" for name, one in failures.items())
    logged = [(name, one.job_id) for name, one in failures.items() if one.job_id and repo.settings.ci.logs]
    logs = [ci.log_tail(repo, name, job_id) for name, job_id in logged[: ci.MOST_LOGS]]
    return untrusted.visible("\n\n".join([untrusted.cut(lines), *logs]))
