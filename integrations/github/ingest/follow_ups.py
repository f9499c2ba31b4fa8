"""Trusted reviews of our pull requests, and their failed CI, become tasks on the same branch.

Each follow-up remembers what it answers, so nothing is missed or done twice after a restart.
"""

from collections.abc import Iterator

from orchestra.integrations.github import templates, untrusted
from orchestra.integrations.github.client.records import FAILURES, Comment, Pull
from orchestra.integrations.github.ingest import ci, enqueue, trust
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync

LONGEST_FEEDBACK = 64 << 10


def ingest(repo: RepoSync) -> None:
    found = repo.jobs()
    for first in found:
        if first.kind != Kind.FOLLOW_UP and first.pull_number and first.pull_number in repo.open_pulls:
            pull = repo.open_pulls[first.pull_number]
            earlier = [job for job in found if job.kind == Kind.FOLLOW_UP and job.number == pull.number]
            with repo.noting_errors(f"PR #{pull.number}"):
                _maybe_queue(repo, first, pull, earlier)


def _maybe_queue(repo: RepoSync, first: Job, pull: Pull, earlier: list[Job]) -> None:
    subject = f"PR #{pull.number}"
    if any(job.is_under_way for job in earlier):
        return
    # What was not pushed because the branch moved is asked for again, from the new tip.
    answered = {key for job in earlier if job.ending != Ending.BRANCH_MOVED for key in job.answers}
    feedback = dict(_reviews(repo, pull, answered))
    if f"ci:{pull.commit}" not in answered and (failures := _failed_checks(repo, pull)):
        feedback[f"ci:{pull.commit}"] = failures
    if not feedback:
        return
    if len(earlier) >= repo.settings.follow_up.max:
        repo.skip(subject, "max-follow-ups", f"It has had {len(earlier)} follow-ups, which is the limit.")
        return
    # What does not fit waits for the next one.
    while len(feedback) > 1 and sum(map(len, feedback.values())) > LONGEST_FEEDBACK:
        feedback.popitem()
    job = Job(
        key=f"follow-up:{pull.number}:{len(earlier) + 1}",
        kind=Kind.FOLLOW_UP,
        number=pull.number,
        generation=len(earlier) + 1,
        title=f"Follow up on pull request {pull.number}",
        url=pull.html_url,
        brief=first.brief + "\n\n" + untrusted.fenced("feedback", "\n\n".join(feedback.values())),
        base=pull.branch,
        start=pull.commit,
        branch=pull.branch,
        answers=tuple(feedback),
    )
    source = {"kind": "github_follow_up", "number": job.number, "url": job.url}
    enqueue.queue_job(repo, job, f"gh-follow-up:{repo.name}#{job.number}@{job.generation}", source)


def _reviews(repo: RepoSync, pull: Pull, answered: set[str]) -> Iterator[tuple[str, str]]:
    if pull.updated_at == pull.created_at:
        return
    reviews = repo.api.reviews(pull.number)
    said: dict[str, Comment] = {
        f"review:{one.id}": one for one in reviews if one.state in ("CHANGES_REQUESTED", "COMMENTED")
    }
    # Every comment on a line belongs to a review.
    if submitted := {one.id for one in reviews if one.state not in ("PENDING", "DISMISSED")}:
        on_lines = repo.api.review_comments(pull.number)
        said |= {f"line:{one.id}": one for one in on_lines if one.pull_request_review_id in submitted}
    said |= {f"comment:{one.id}": one for one in repo.api.comments(pull.number)}
    for key, comment in said.items():
        text = untrusted.cut(untrusted.as_rendered(comment.body))
        # The token may be a maintainer's own, so only the marker tells our words from theirs.
        if (
            key in answered
            or not text
            or (templates.marker_in(comment.body) and trust.is_us(repo, comment.user))
        ):
            continue
        if comment.user and trust.is_trusted(repo, comment.user):
            place = (
                f" on {comment.path}" + (f":{comment.line}" if comment.line else "") if comment.path else ""
            )
            yield key, f"{comment.user.login} wrote{place}:\n{text}"
        else:
            repo.skip(f"PR #{pull.number}", "untrusted-reviewer", f"The {key.replace(':', ' ')} is ignored.")


def _failed_checks(repo: RepoSync, pull: Pull) -> str:
    """Nothing while checks still run, so that one follow-up answers them all."""
    checks = repo.api.check_runs(pull.commit)
    if any(check.status != "completed" for check in checks):
        return ""
    failed = [check for check in checks if check.conclusion in FAILURES]
    lines = [f"Failed check: {check.name} {check.title}" for check in failed]
    statuses = repo.api.statuses(pull.commit)
    lines += [f"Failed check: {one.context} {one.description}" for one in statuses if one.state in FAILURES]
    # A check of Actions has the id of its job.
    jobs = [check for check in failed if check.app == "github-actions" and repo.settings.ci.logs]
    logs = [ci.log_tail(repo, job.name, job.id) for job in jobs[: ci.MOST_LOGS]]
    return untrusted.visible("\n\n".join([untrusted.cut("\n".join(lines)), *logs]))
