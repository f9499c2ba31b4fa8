"""From a task's accepted commit to a pull request: look, review, push, open. Any step may be repeated."""

from orchestra.errors import GitError
from orchestra.integrations.github import jobs, stacks, templates, untrusted
from orchestra.integrations.github.client.errors import Deferred, GitHubError
from orchestra.integrations.github.client.records import Pull
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.ingest import enqueue, issues
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.publish import description, review
from orchestra.integrations.github.publish.assemble import assemble
from orchestra.integrations.github.repo_sync import RepoSync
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
    return repo.refreshed(repo.save(job, ending=None))


def reopen_sent_back(repo: RepoSync, job: Job) -> Job:
    """Reopen a job that had ended before a redo, if it is still wanted."""
    if issues.why_withdrawn(repo, job):
        return job
    published = job.published
    # A redo that was given up ends as PR_EXISTS too, and the branch does not have it.
    if job.ending in (Ending.PR_OPENED, Ending.PUSHED) or (job.ending == Ending.PR_EXISTS and not published):
        published = job.assembled.work if job.assembled else job.commit
    reset = {"ending": None, "assembled": None, "verdict": None, "also_closes": (), "repairs": 0}
    return repo.refreshed(repo.save(job, published=published, **reset))


def _publish(repo: RepoSync, job: Job) -> Job:
    checkout = repo.checkout
    assert checkout
    job = _note_earlier_push(repo, checkout, job)
    if not job.has_pull and (pull := repo.api.pull_from(job.branch)):
        if not job.published:
            return _end(repo, job, Ending.PR_EXISTS, pull)
        job = repo.save(job, pull_number=pull.number, pull_url=pull.html_url)
    if why := issues.why_withdrawn(repo, job):
        return enqueue.withdraw(repo, job, why)
    if not job.has_pull and repo.is_full:
        raise Deferred(f"{len(repo.open_pulls)} of our pull requests are open, which is maxOpenPrs.")
    if job.published and any(_is_ahead(one, job) for one in repo.jobs()):
        raise Deferred("Its redo is published after the follow-up that is under way.")
    if job.commit and job.commit == job.start and not (job.subtasks or job.published or job.parents):
        return _end_unchanged(repo, checkout, job)
    target = None if job.has_pull else stacks.target_of(repo, job.base)
    if target and target.closed:
        raise Deferred(f"It builds on pull request #{target.closed.number}, which was closed unmerged.")
    if repo.dry_run:
        steps = ["review"] * repo.settings.pr.review + ["push"] + ["open"] * (not job.has_pull)
        for step in steps:
            repo.note(job.subject, step, job.branch)
        return job
    job = assemble(repo, checkout, job)
    if job.assembled is None:  # It changed nothing, or an agent has to repair it first.
        return job if job.repairs else _end_unchanged(repo, checkout, job)
    return _review_and_push(repo, checkout, job, target)


def _review_and_push(repo: RepoSync, checkout: Clone, job: Job, target: stacks.Target | None) -> Job:
    """`target` is where its pull request is to go, unless it has one."""
    assert job.assembled
    commit, old = job.assembled.commit, job.assembled.onto or _began_at(repo, checkout, job)
    # An update's own change is what its agent did to the merge. Its commit also brings the base's.
    is_merge = job.kind == Kind.UPDATE and not job.published
    new = job.assembled.work if is_merge else commit
    if not (is_merge or (job.published and target) or checkout.diffstat(old, new).files):
        return _end_unchanged(repo, checkout, job)
    if is_merge:
        job = repo.save(job, leaves_nothing=not checkout.diffstat(job.parents[1], commit).files)
    else:
        job = repo.save(job, also_closes=_also_closed(repo, checkout, job, old, commit))
    # The accepted commit cannot be reworded. A goal is the user's own, so it only gets a warning.
    if job.also_closes and job.kind != Kind.GOAL:
        return _end(repo, job, Ending.CLOSES_OTHERS)
    if repo.settings.pr.review and job.task_id:
        job = _reviewed(repo, checkout, job, old, new)
        if job.ending:
            return job
    # A check or a review takes minutes, so the issue or the task may have changed.
    if why := issues.why_withdrawn(repo, job):
        return enqueue.withdraw(repo, job, why)
    now = repo.refreshed(job)
    if (now.task_id, now.subtasks) != (job.task_id, job.subtasks):
        return now
    # Each time, since the branch may have been deleted while its pull request could not be opened.
    if not repo.outbox.once(
        f"push:{job.key}", commit, lambda: _push(repo, checkout, job, commit), again=True
    ):
        if job.published:
            repo.save(job, assembled=None)
            raise Deferred("Its branch has moved, so the next sync puts the redo on the new tip.")
        return _end(repo, job, Ending.BRANCH_MOVED)
    if target is None:
        return _end(repo, job, Ending.PUSHED if job.is_follow_up else Ending.PR_OPENED)
    return _open_pull(repo, checkout, job, target, _began_at(repo, checkout, job) if job.published else old)


def _open_pull(repo: RepoSync, checkout: Clone, job: Job, target: stacks.Target, start: str) -> Job:
    assert job.assembled
    shown, change = repo.redacted(job), checkout.diffstat(start, job.assembled.commit)
    body = description.body(shown, change, checkout.pull_request_template(start), target.pull)
    opened = repo.outbox.once(f"pull:{job.key}", job.branch, lambda: _open(repo, shown, target.branch, body))
    if not opened:
        return _end(repo, job, Ending.NO_COMMITS)
    pull = Pull.model_validate_json(opened, by_name=True)
    if repo.settings.max_open_prs:
        repo.open_pulls[pull.number] = pull
    return _end(repo, job, Ending.PR_OPENED, pull)


def _note_earlier_push(repo: RepoSync, checkout: Clone, job: Job) -> Job:
    """A crash or an error can come between the push and the job's end. A redo then goes on top."""
    earlier = job.assembled
    if earlier is None or earlier.tasks == job.tasks or repo.dry_run:
        return job
    tip = checkout.tip(f"refs/heads/{job.branch}")
    if tip and checkout.is_ancestor(earlier.commit, checkout.fetched(tip)):
        return repo.save(job, published=earlier.work, assembled=None)
    return job


def _reviewed(repo: RepoSync, checkout: Clone, job: Job, old: str, new: str) -> Job:
    """It has ended if the review blocks it."""
    is_answer = old == new and bool(job.unreplied or job.published)
    brief = templates.brief_for_review(job, is_answer)
    verdict = review.review(repo, checkout, repo.redacted(job).model_copy(update={"brief": brief}), old, new)
    job = repo.save(job, verdict=verdict)
    return job if verdict.approved else _end(repo, job, Ending.REVIEW_BLOCKED)


def _end_unchanged(repo: RepoSync, checkout: Clone, job: Job) -> Job:
    """An answer is reviewed like all else that an agent publishes, since a stranger may have steered it."""
    if (job.unreplied or job.published) and job.summary and job.start and repo.settings.pr.review:
        if repo.dry_run:
            repo.note(job.subject, "review", "Its answer.")
            return job
        job = _reviewed(repo, checkout, job, job.start, job.start)
    return job if job.ending else _end(repo, job, Ending.NO_COMMITS)


def _is_ahead(other: Job, redo: Job) -> bool:
    """A follow-up is paid for again if the branch moves under it. A redo can go on any tip."""
    return other.branch == redo.branch and other.is_under_way and not other.published


def _began_at(repo: RepoSync, checkout: Clone, job: Job) -> str:
    """The commit that the job's whole change is measured from."""
    assert job.assembled
    if job.start and (job.is_follow_up or stacks.is_ours(repo, job.base)):
        return job.start
    # All that the pull request would show, also commits from before the task that the remote lacks.
    return checkout.git.line("merge-base", checkout.fetch_branch(job.base), job.assembled.commit)


def _end(repo: RepoSync, job: Job, ending: Ending, pull: Pull | None = None) -> Job:
    said = f"Review: {job.verdict.summary}" if job.verdict else " ".join(job.also_closes)
    detail = pull.html_url if pull else said
    repo.note(job.subject, Ending.PUSHED if ending == Ending.PR_OPENED and not pull else ending, detail)
    if ending == Ending.NO_COMMITS and job.published and job.has_pull:  # The redo left things as they were.
        ending = Ending.PUSHED if job.is_follow_up else Ending.PR_OPENED
        if made := job.assembled:
            job = repo.save(job, assembled=made.model_copy(update={"commit": made.onto}))
    link = {"pull_number": pull.number, "pull_url": pull.html_url} if pull else {}
    return repo.save(job, ending=ending, waiting="", **link)


def _also_closed(repo: RepoSync, checkout: Clone, job: Job, old: str, commit: str) -> tuple[str, ...]:
    """The issues that the commits would close once merged, besides the one that the pull request is for."""
    first, known = jobs.first_of(repo.jobs(), job) if job.is_follow_up else job, [old]
    # It may have merged the base, whose commits are not its own.
    for branch in {first.base, repo.settings.base} if job.has_pull else ():
        if base := checkout.tip(f"refs/heads/{branch}"):
            known.append(checkout.fetched(base))
    spellings = (f"#{first.number}", f"GH-{first.number}", f"{repo.name}#{first.number}", first.url)
    own = set(map(str.casefold, spellings)) if first.kind == Kind.ISSUE else set()
    closed = untrusted.closed_by(printable(checkout.messages(commit, *known)))
    return tuple(one for one in closed if one.casefold() not in own)


def _push(repo: RepoSync, checkout: Clone, job: Job, commit: str) -> str:
    """The commit, if the branch holds it afterwards. Nothing if someone else has moved the branch."""
    ref = f"refs/heads/{job.branch}"
    tip = checkout.tip(ref)
    if tip and checkout.is_ancestor(commit, checkout.fetched(tip)):
        return commit
    assert job.assembled
    expected = job.parents[0] if job.parents else job.start if job.is_follow_up else None
    if tip != (job.assembled.onto or expected):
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
    repo.forget_tips()
    repo.note(job.subject, "push", job.branch)
    return commit


def _open(repo: RepoSync, job: Job, base: str, body: str) -> str:
    """The pull request as JSON, or nothing if GitHub finds no change to show."""
    pull = repo.api.pull_from(job.branch)
    try:
        title = description.title(job, repo.settings.prefix)
        pull = pull or repo.api.open_pull(job.branch, base, title, body, repo.settings.pr.draft)
    except GitHubError as error:
        said = str(error).casefold() if error.status == 422 else ""
        if "no commits between" in said:
            return ""
        if "draft pull requests are not supported" in said:
            raise GitHubError(_NO_DRAFTS, error.status) from error
        if "already exists" not in said or not (pull := repo.api.pull_from(job.branch)):
            raise
    return pull.model_dump_json()
