"""Runs an ingest or a sync on each repository that opted in. A failure in one does not stop the others."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from orchestra.config.github import check_label
from orchestra.errors import OrchestraError
from orchestra.integrations.github import jobs, outbox, status, task_state
from orchestra.integrations.github.client import quota
from orchestra.integrations.github.client.errors import SyncStopped
from orchestra.integrations.github.client.token import find_token
from orchestra.integrations.github.client.transport import Transport
from orchestra.integrations.github.ingest import ci, enqueue, follow_ups, issues
from orchestra.integrations.github.jobs import Ending
from orchestra.integrations.github.publish import replies, updates
from orchestra.integrations.github.publish.pull_request import publish, reopen_sent_back, reopen_unpublished
from orchestra.integrations.github.publish.status_comment import report, report_pull, report_waiting
from orchestra.integrations.github.repo_sync import Context, Note, RepoSync
from orchestra.queue.task import State


@dataclass(frozen=True)
class SyncResult:
    """What one ingest or sync did in one repository."""

    repo: str
    notes: Sequence[Note]

    @property
    def has_failed(self) -> bool:
        return any(note.action in ("error", "failed") for note in self.notes)


def ingest(
    context: Context,
    only: str | None = None,
    sources: Sequence[str] = (),
    label: str | None = None,
    taken: int = 0,
) -> list[SyncResult]:
    """`sources` narrows it to `issues`, to `ci`, or to both. `taken` issues count against the limit."""
    if label is not None:
        check_label(label)

    def work(repo: RepoSync) -> None:
        if "issues" in sources or not sources:
            with repo.noting_errors("issues"):
                issues.ingest(repo, label or repo.settings.label, taken)
        if repo.settings.ci.enabled and ("ci" in sources or not sources):
            ci.ingest(repo)
        elif "ci" in sources:
            repo.skip("ci", "disabled", "Set ci.enabled to true.")
        if repo.settings.follow_up.enabled and repo.settings.pr.enabled and not sources:
            follow_ups.ingest(repo)

    return for_each_repo(context, only, work)


def sync(context: Context, only: str | None = None, retry: bool = False) -> list[SyncResult]:
    """`retry` retries failing steps now, and publishes work that finished while `pr.enabled` was off."""

    def work(repo: RepoSync) -> None:
        with repo.leased():
            if not repo.dry_run:
                repo.database.write(quota.forget_old)
                if retry:
                    repo.database.write(outbox.retry_all, repo.key)
            _publish_and_report(repo, retry)
            if repo.settings.pr.enabled:
                updates.keep_mergeable(repo)

    return for_each_repo(context, only, work, publishes=True)


def _publish_and_report(repo: RepoSync, retry: bool) -> None:
    found = issues.cancel_withdrawn(repo)
    current = {job.key for job in jobs.newest(found)}
    waiting = repo.database.read(status.waiting_for_dependencies, repo.key)
    ended = [job for job in found if job.ending not in (None, Ending.WITHDRAWN, Ending.BRANCH_MOVED)]
    sent_back = {job.key for job in repo.database.read(task_state.sent_back, ended)}
    for index, job in enumerate(found):
        with repo.noting_errors(job.subject):
            job = reopen_sent_back(repo, job) if job.key in sent_back else job
            job = reopen_unpublished(repo, job) if retry else job
        if job.state == State.DONE and not job.ending:
            job = publish(repo, job)
        found[index] = job
        replies.send(repo, job)
        # An issue that was labelled again, and now waits, has only that to report.
        if job.key in current and job.number not in waiting:
            report(repo, job)
    for first in found:
        if first.pull_number:
            with repo.noting_errors(f"PR #{first.pull_number}"):
                report_pull(repo, first, jobs.follow_ups_of(found, first.pull_number))
    for number, why in waiting.items():
        report_waiting(repo, number, why)


def for_each_repo(
    context: Context, only: str | None, work: Callable[[RepoSync], None], publishes: bool = False
) -> list[SyncResult]:
    """Mistakes in the settings, and a missing token, are raised before any request."""
    config = context.config
    names = [config.listed(only)] if only else list(config.read().repos)
    urls = set()
    for name in names:
        if settings := config.if_enabled(name):
            urls.add(settings.api_url)
            is_limited = settings.daily_budget_usd is not None
            config.require_agent(name, settings.agent, is_limited=is_limited)
            if publishes and settings.pr.enabled and settings.pr.review:
                config.require_agent(name, settings.pr.judge, settings.pr.judge_model, is_limited)
    tokens = {url: find_token(context.env, url) for url in urls}
    return [SyncResult(name, _run_on_repo(context, name, tokens, work)) for name in names]


def _run_on_repo(
    context: Context, name: str, tokens: dict[str, str], work: Callable[[RepoSync], None]
) -> list[Note]:
    settings = context.config.if_enabled(name)
    if settings is None or settings.api_url not in tokens:
        return [Note("", "skip", "It is switched off in the settings.", "disabled")]
    url = settings.api_url
    with closing(Transport(url, tokens[url], context.database, context.dry_run, context.env)) as transport:
        repo = RepoSync(context, name, settings, transport)
        try:
            key = repo.key
            if not context.dry_run:
                context.database.write(outbox.register_repo, key, name)
            enqueue.apply_budget(repo)
            work(repo)
        except (OrchestraError, OSError) as error:
            repo.note("", "wait" if isinstance(error, SyncStopped) else "error", str(error))
    return repo.notes
