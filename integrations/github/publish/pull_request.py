"""From a task's accepted commit to a pull request: look, review, push, open. Any step may be repeated."""

from orchestra.errors import GitError
from orchestra.integrations.github import jobs, templates, untrusted
from orchestra.integrations.github.client.errors import Deferred, GitHubError
from orchestra.integrations.github.client.records import Pull
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.ingest import enqueue, issues
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.publish import review
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.queue.task import attempt_ref
from orchestra.workers.git import remotes
from orchestra.workers.git.command import printable

_NO_DRAFTS = "GitHub allows no draft pull requests here. Set pr.draft to false to open plain ones."


def publish(repo: RepoSync, job: Job) -> Job:
    """Publish a job whose task is done. After an error, the job records why it is waiting."""
    if not repo.settings.pr.enabled:
        return _end(repo, job, Ending.PR_DISABLED)
    with repo.noting_errors(job.subject), repo.publishing():
        return _publish(repo, job)
    return repo.save(job, waiting=repo.notes[-1].detail)


def reopen_unpublished(repo: RepoSync, job: Job) -> Job:
    """Reopen a job that ended while pull requests were off, if it is still wanted."""
    if job.ending != Ending.PR_DISABLED or not repo.settings.pr.enabled or issues.why_withdrawn(repo, job):
        return job
    job = repo.save(job, ending=None)
    return repo.save(job, **repo.database.read(jobs.progress, job))


def _publish(repo: RepoSync, job: Job) -> Job:
    checkout, is_follow_up = repo.checkout, job.kind == Kind.FOLLOW_UP
    assert checkout
    if not is_follow_up and (pull := repo.api.pull_from(job.branch)):
        return _end(repo, job, Ending.PR_EXISTS, pull)
    if why := issues.why_withdrawn(repo, job):
        return enqueue.withdraw(repo, job, why)
    if not is_follow_up and repo.is_full:
        raise Deferred(f"{len(repo.open_pulls)} of our pull requests are open, which is maxOpenPrs.")
    if job.commit and job.commit == job.start:
        return _end(repo, job, Ending.NO_COMMITS)
    if repo.dry_run:
        steps = ["review"] * repo.settings.pr.review + ["push"] + ["open"] * (not is_follow_up)
        for step in steps:
            repo.note(job.subject, step, job.branch)
        return job

    commit = _accepted_commit(checkout, job)
    base = job.start if is_follow_up and job.start else checkout.fetch_branch(job.base)
    # All that the pull request would show, also commits from before the task that the remote lacks.
    old = commit and checkout.git.line("merge-base", base, commit)
    if not commit or not old or not (change := checkout.diffstat(old, commit)).files:
        return _end(repo, job, Ending.NO_COMMITS)
    job = repo.save(job, commit=commit, also_closes=_also_closed(repo, checkout, job, old, commit))
    # The accepted commit cannot be reworded. A goal is the user's own, so it only gets a warning.
    if job.also_closes and job.kind != Kind.GOAL:
        return _end(repo, job, Ending.CLOSES_OTHERS)
    if repo.settings.pr.review:
        verdict = review.review(repo, checkout, job, old, commit)
        job = repo.save(job, verdict=verdict)
        if not verdict.approved:
            return _end(repo, job, Ending.REVIEW_BLOCKED)
        # A review takes minutes, so the issue or the task may have changed.
        if why := issues.why_withdrawn(repo, job):
            return enqueue.withdraw(repo, job, why)
        now = repo.save(job, **repo.database.read(jobs.progress, job))
        if now.task_id != job.task_id:
            return now
    # Each time, since the branch may have been deleted while its pull request could not be opened.
    if not repo.outbox.once(
        f"push:{job.key}", commit, lambda: _push(repo, checkout, job, commit), again=True
    ):
        return _end(repo, job, Ending.BRANCH_MOVED)
    if is_follow_up:
        return _end(repo, job, Ending.PUSHED)
    body = templates.pull_body(job, f"{change.files} file(s), +{change.insertions} -{change.deletions}")
    opened = repo.outbox.once(f"pull:{job.key}", job.branch, lambda: _open(repo, job, body))
    if not opened:
        return _end(repo, job, Ending.NO_COMMITS)
    pull = Pull.model_validate_json(opened, by_name=True)
    if repo.settings.max_open_prs:
        repo.open_pulls[pull.number] = pull
    return _end(repo, job, Ending.PR_OPENED, pull)


def _end(repo: RepoSync, job: Job, ending: Ending, pull: Pull | None = None) -> Job:
    detail = pull.html_url if pull else job.verdict.summary if job.verdict else " ".join(job.also_closes)
    repo.note(job.subject, ending, detail)
    link = {"pull_number": pull.number, "pull_url": pull.html_url} if pull else {}
    return repo.save(job, ending=ending, waiting="", **link)


def _also_closed(repo: RepoSync, checkout: Clone, job: Job, old: str, commit: str) -> tuple[str, ...]:
    """The issues that the commits would close once merged, besides the one that the pull request is for."""
    first, known = job, [old]
    if job.kind == Kind.FOLLOW_UP:
        first = next(one for one in repo.jobs() if one.pull_number == job.number)
        # It may have merged the base, whose commits are not its own.
        if base := checkout.tip(f"refs/heads/{first.base}"):
            known.append(checkout.fetched(base))
    spellings = (f"#{first.number}", f"GH-{first.number}", f"{repo.name}#{first.number}", first.url)
    own = set(map(str.casefold, spellings)) if first.kind == Kind.ISSUE else set()
    closed = untrusted.closed_by(printable(checkout.messages(commit, *known)))
    return tuple(one for one in closed if one.casefold() not in own)


def _accepted_commit(checkout: Clone, job: Job) -> str | None:
    """After a purge, only the ref of the attempt that was acked still names it."""
    ref = attempt_ref(job.id8, job.attempt, "head")
    commit = job.commit or checkout.ref(ref) or checkout.tip(ref)
    return commit and checkout.fetched(commit)


def _push(repo: RepoSync, checkout: Clone, job: Job, commit: str) -> str:
    """The commit, if the branch holds it afterwards. Nothing if someone else has moved the branch."""
    ref = f"refs/heads/{job.branch}"
    tip = checkout.tip(ref)
    if tip and checkout.is_ancestor(commit, checkout.fetched(tip)):
        return commit
    if tip != (job.start if job.kind == Kind.FOLLOW_UP else None):
        return ""
    repo.confirm(remotes.TIMEOUT)
    try:
        checkout.push(checkout.remote, commit, ref)
    except GitError as error:
        if "workflow" in str(error) and "refusing to allow" in str(error):
            raise GitError(
                f"It changes a workflow, so git's token needs the workflow scope. {error}"
            ) from error
        raise
    repo.note(job.subject, "push", job.branch)
    return commit


def _open(repo: RepoSync, job: Job, body: str) -> str:
    """The pull request as JSON, or nothing if GitHub finds no change to show."""
    pull = repo.api.pull_from(job.branch)
    try:
        title = templates.pull_title(job, repo.settings)
        pull = pull or repo.api.open_pull(job.branch, job.base, title, body, repo.settings.pr.draft)
    except GitHubError as error:
        said = str(error).casefold() if error.status == 422 else ""
        if "no commits between" in said:
            return ""
        if "draft pull requests are not supported" in said:
            raise GitHubError(_NO_DRAFTS, error.status) from error
        if "already exists" not in said or not (pull := repo.api.pull_from(job.branch)):
            raise
    return pull.model_dump_json()
