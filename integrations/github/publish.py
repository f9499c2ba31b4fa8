"""From a task's accepted commit to a pull request: look, review, push, open. Any step may be repeated."""

from orchestra.errors import GitError, OrchestraError, StoreError
from orchestra.integrations.github import intake, issues, jobs, judge, untrusted, wording
from orchestra.integrations.github.checkout import Checkout
from orchestra.integrations.github.errors import Deferred, GitHubError, Halt
from orchestra.integrations.github.jobs import Ending, Job, Kind
from orchestra.integrations.github.records import Pull
from orchestra.integrations.github.site import Site
from orchestra.queue.task import attempt_ref
from orchestra.workers.git import remotes
from orchestra.workers.git.command import printable

_NO_DRAFTS = "GitHub allows no draft pull requests here. Set pr.draft to false to open plain ones."


def publish(site: Site, job: Job) -> Job:
    """A job whose task is done. Unless it gets an ending, it is told why it waits."""
    if not site.settings.pr.enabled:
        return _end(site, job, Ending.PR_DISABLED)
    try:
        return site.publishing(lambda: _publish(site, job))
    except (Halt, StoreError):
        raise
    except OrchestraError as error:
        site.note(job.subject, "wait" if isinstance(error, Deferred) else "error", str(error))
        return site.save(job, waiting=str(error))


def take_up(site: Site, job: Job) -> Job:
    """One that ended while pull requests were off, if it is still wanted."""
    if job.ending != Ending.PR_DISABLED or not site.settings.pr.enabled or issues.why_withdrawn(site, job):
        return job
    job = site.save(job, ending=None)
    return site.save(job, **site.database.read(jobs.progress, job))


def _publish(site: Site, job: Job) -> Job:
    checkout, is_follow_up = site.checkout, job.kind == Kind.FOLLOW_UP
    assert checkout
    if not is_follow_up and (pull := site.api.pull_from(job.branch)):
        return _end(site, job, Ending.PR_EXISTS, pull)
    if why := issues.why_withdrawn(site, job):
        return intake.withdraw(site, job, why)
    if not is_follow_up and site.is_full:
        raise Deferred(f"{len(site.open_pulls)} of our pull requests are open, which is maxOpenPrs.")
    if job.commit and job.commit == job.start:
        return _end(site, job, Ending.NO_COMMITS)
    if site.dry_run:
        steps = ["review"] * site.settings.pr.review + ["push"] + ["open"] * (not is_follow_up)
        for step in steps:
            site.note(job.subject, step, job.branch)
        return job

    commit = _accepted_commit(checkout, job)
    base = job.start if is_follow_up and job.start else checkout.fetch_branch(job.base)
    # All that the pull request would show, also commits from before the task that the remote lacks.
    old = commit and checkout.git.line("merge-base", base, commit)
    if not commit or not old or not (change := checkout.diffstat(old, commit)).files:
        return _end(site, job, Ending.NO_COMMITS)
    job = site.save(job, commit=commit, also_closes=_also_closed(site, checkout, job, old, commit))
    # The accepted commit cannot be reworded. A goal's words are its owner's, so they only get a warning.
    if job.also_closes and job.kind != Kind.GOAL:
        return _end(site, job, Ending.CLOSES_OTHERS)
    if site.settings.pr.review:
        verdict = judge.review(site, checkout, job, old, commit)
        job = site.save(job, verdict=verdict)
        if not verdict.approved:
            return _end(site, job, Ending.REVIEW_BLOCKED)
        # A review takes minutes.
        if why := issues.why_withdrawn(site, job):
            return intake.withdraw(site, job, why)
        now = site.save(job, **site.database.read(jobs.progress, job))
        if now.task_id != job.task_id:
            return now
    # Each time, since the branch may have been deleted while its pull request could not be opened.
    if not site.outbox.once(
        f"push:{job.key}", commit, lambda: _push(site, checkout, job, commit), again=True
    ):
        return _end(site, job, Ending.BRANCH_MOVED)
    if is_follow_up:
        return _end(site, job, Ending.PUSHED)
    body = wording.pull_body(job, f"{change.files} file(s), +{change.insertions} -{change.deletions}")
    opened = site.outbox.once(f"pull:{job.key}", job.branch, lambda: _open(site, job, body))
    if not opened:
        return _end(site, job, Ending.NO_COMMITS)
    pull = Pull.model_validate_json(opened, by_name=True)
    if site.settings.max_open_prs:
        site.open_pulls[pull.number] = pull
    return _end(site, job, Ending.PR_OPENED, pull)


def _end(site: Site, job: Job, ending: Ending, pull: Pull | None = None) -> Job:
    detail = pull.html_url if pull else job.verdict.summary if job.verdict else " ".join(job.also_closes)
    site.note(job.subject, ending, detail)
    link = {"pull_number": pull.number, "pull_url": pull.html_url} if pull else {}
    return site.save(job, ending=ending, waiting="", **link)


def _also_closed(site: Site, checkout: Checkout, job: Job, old: str, commit: str) -> tuple[str, ...]:
    """The issues that the commits would close once merged, besides the one that the pull request is for."""
    first, known = job, [old]
    if job.kind == Kind.FOLLOW_UP:
        first = next(one for one in site.jobs() if one.pull_number == job.number)
        # It may have merged the base, whose commits are not its own.
        if base := checkout.tip(f"refs/heads/{first.base}"):
            known.append(checkout.fetched(base))
    spellings = (f"#{first.number}", f"GH-{first.number}", f"{site.name}#{first.number}", first.url)
    own = set(map(str.casefold, spellings)) if first.kind == Kind.ISSUE else set()
    closed = untrusted.closed_by(printable(checkout.messages(commit, *known)))
    return tuple(one for one in closed if one.casefold() not in own)


def _accepted_commit(checkout: Checkout, job: Job) -> str | None:
    """After a purge, only the ref of the attempt that was acked still names it."""
    ref = attempt_ref(job.id8, job.attempt, "head")
    commit = job.commit or checkout.ref(ref) or checkout.tip(ref)
    return commit and checkout.fetched(commit)


def _push(site: Site, checkout: Checkout, job: Job, commit: str) -> str:
    """The commit, if the branch holds it afterwards. Nothing if someone else has moved the branch."""
    ref = f"refs/heads/{job.branch}"
    tip = checkout.tip(ref)
    if tip and checkout.is_ancestor(commit, checkout.fetched(tip)):
        return commit
    if tip != (job.start if job.kind == Kind.FOLLOW_UP else None):
        return ""
    site.confirm(remotes.TIMEOUT)
    try:
        checkout.push(checkout.remote, commit, ref)
    except GitError as error:
        if "workflow" in str(error) and "refusing to allow" in str(error):
            raise GitError(
                f"It changes a workflow, so git's token needs the workflow scope. {error}"
            ) from error
        raise
    site.note(job.subject, "push", job.branch)
    return commit


def _open(site: Site, job: Job, body: str) -> str:
    """The pull request as JSON, or nothing if GitHub finds no change to show."""
    pull = site.api.pull_from(job.branch)
    try:
        title = wording.pull_title(job, site.settings)
        pull = pull or site.api.open_pull(job.branch, job.base, title, body, site.settings.pr.draft)
    except GitHubError as error:
        said = str(error).casefold() if error.status == 422 else ""
        if "no commits between" in said:
            return ""
        if "draft pull requests are not supported" in said:
            raise GitHubError(_NO_DRAFTS, error.status) from error
        if "already exists" not in said or not (pull := site.api.pull_from(job.branch)):
            raise
    return pull.model_dump_json()
