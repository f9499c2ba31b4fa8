"""The newest run of each workflow and branch becomes a task, if it failed."""

from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from orchestra.integrations.github import untrusted
from orchestra.integrations.github.client.errors import GitHubError
from orchestra.integrations.github.client.records import FAILURES, Run
from orchestra.integrations.github.ingest import enqueue
from orchestra.integrations.github.jobs import Job, Kind
from orchestra.integrations.github.repo_sync import RepoSync
from orchestra.workers.process.escapes import strip_escapes

# GitHub gives no more for a branch.
MOST_RUNS = 1000
MOST_LOGS = 3
LOG_BYTES = 8 << 10
_ACTIONS = "github-actions"


class Failed(NamedTuple):
    detail: str
    # Of a job of Actions, which has a log.
    job_id: int | None = None


def ingest(repo: RepoSync) -> None:
    known = [job for job in repo.jobs() if job.kind == Kind.CI]
    taken = 0
    for branch in repo.settings.ci.branches:
        with repo.noting_errors(branch):
            for run in _newest_failures(repo, branch):
                with repo.noting_errors(f"run {run.id}"):
                    taken += _maybe_queue(repo, run, known, taken)


def _newest_failures(repo: RepoSync, branch: str) -> Iterator[Run]:
    if branch.startswith(f"{repo.settings.prefix}/"):
        repo.skip(branch, "own-branch")
        return
    oldest = repo.database.read(lambda tx: tx.now()) / 1000 - repo.settings.ci.max_age_hours * 3600
    recent = takewhile(lambda run: run.created_at.timestamp() >= oldest, repo.api.runs(branch))
    runs = list(islice(recent, MOST_RUNS))
    if len(runs) == MOST_RUNS:
        repo.skip(branch, "truncated", f"Only its newest {MOST_RUNS:,} runs were read.")
    newest: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: (run.created_at, run.id), reverse=True):
        if run.head_branch != branch:
            continue
        reason = _why_not_ours(repo, run)
        if not reason and newest.setdefault(run.workflow_id, run) is not run:
            reason = "superseded"
        if run.status == "completed" and run.conclusion in FAILURES:
            if reason:
                repo.skip(f"run {run.id}", reason)
            else:
                yield run


def _why_not_ours(repo: RepoSync, run: Run) -> str | None:
    # A fork's branch can be called main too.
    if run.repository_id != repo.api.repository.id:
        return "fork"
    if not run.is_own_ci:
        return "not-own-ci"
    if run.event.startswith("pull_request"):
        return "pull-request-event"
    wanted, path = set(repo.settings.ci.workflows), run.path.partition("@")[0]
    return "other-workflow" if wanted and not wanted & {run.name, path, PurePosixPath(path).name} else None


def _maybe_queue(repo: RepoSync, run: Run, known: list[Job], taken: int) -> bool:
    subject, series = f"run {run.id}", f"ci:{run.workflow_id}:{run.head_branch}"
    for job in known:
        is_pending = job.is_under_way or (job.pull_number and job.pull_number in repo.open_pulls)
        if job.number == run.id or (job.key.rpartition(":")[0] == series and is_pending):
            repo.skip(subject, "already-queued", f"Task {job.id8}: {job.status}.")
            return False
    if any(
        pull.branch.startswith(f"{repo.settings.prefix}/ci-{run.id}-") for pull in repo.open_pulls.values()
    ):
        repo.skip(subject, "already-handled", "It has a pull request.")
        return False
    if not enqueue.has_room(repo, subject, taken):
        return False
    lines = [f"Workflow: {run.name} ({run.path})", f"Commit: {run.head_sha}", f"Run: {run.html_url}"]
    failed = [one for one in repo.api.jobs(run) if one.conclusion in FAILURES]
    for one in failed:
        lines.append(f"Failed job: {one.name}")
        lines += [f"  Failed step: {step.name}" for step in one.steps if step.conclusion in FAILURES]
    logs = [log_tail(repo, one.name, one.id) for one in failed[:MOST_LOGS] if repo.settings.ci.logs]
    job = Job(
        key=f"{series}:{run.id}",
        kind=Kind.CI,
        number=run.id,
        generation=run.run_attempt,
        title=untrusted.title(f"CI: {run.name} failed on {run.head_branch}", enqueue.LONGEST_TITLE),
        url=run.html_url,
        brief=untrusted.fenced(
            "ci", untrusted.visible("\n\n".join([untrusted.cut("\n".join(lines)), *logs]))
        ),
        base=run.head_branch,
    )
    source = {
        "kind": "github_ci",
        "runId": run.id,
        "workflowId": run.workflow_id,
        "workflowName": run.name,
        "branch": run.head_branch,
        "headSha": run.head_sha,
        "url": run.html_url,
    }
    enqueue.queue_job(repo, job, f"gh-ci:{repo.name}:{run.workflow_id}:{run.head_branch}", source)
    return True


def failed_checks(repo: RepoSync, commit: str) -> tuple[dict[str, Failed], bool]:
    """A commit's failures by name, and whether any check is still pending. It reads what the token may."""
    checks, statuses = repo.api.check_runs(commit), repo.api.statuses(commit)
    needs_runs = checks is None or any(one.app == _ACTIONS and one.conclusion != "success" for one in checks)
    runs = repo.api.runs_of(commit) if needs_runs else []
    # A fine-grained token cannot be given the check runs, so only `doctor` says that.
    for name, found in {"commit statuses": statuses, "workflow runs": runs}.items():
        if found is None and not any(name in note.detail for note in repo.notes):
            repo.skip(name, "no-permission", f"The token may not read {name}. See `orchestra doctor`.")
    foreign = {run.check_suite_id for run in runs or () if not run.is_own_ci} - {None}
    own = [check for check in checks or () if check.suite_id not in foreign]
    # A check of Actions has the id of its job.
    failed = {
        check.name: Failed(check.title, check.id if check.app == _ACTIONS else None)
        for check in own
        if check.conclusion in FAILURES
    }
    failed |= {one.context: Failed(one.description) for one in statuses or () if one.state in FAILURES}
    # The combined state will not do: it is `pending` also where there is no status.
    is_pending = any(one.status != "completed" for one in own) or any(
        one.state == "pending" for one in statuses or ()
    )
    if checks is None:
        oldest_first = sorted((run for run in runs or () if run.is_own_ci), key=lambda run: run.id)
        for run in {(run.workflow_id, run.event): run for run in oldest_first}.values():
            is_pending |= run.status != "completed"
            jobs = repo.api.jobs(run) if run.conclusion in FAILURES else []
            failed |= {one.name: Failed(run.name, one.id) for one in jobs if one.conclusion in FAILURES}
    return failed, is_pending


def log_tail(repo: RepoSync, name: str, job_id: int) -> str:
    """Logs expire, and the task is worth queueing without one."""
    try:
        return f"The end of the log of {name}:\n{strip_escapes(repo.api.log_tail(job_id, LOG_BYTES))}"
    except GitHubError as error:
        repo.skip(f"job {job_id}", "no-log", str(error))
        return f"The log of {name} is not available."
