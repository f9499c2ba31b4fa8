"""One ingest, or one sync, of each repository that opted in. One's failure does not stop the others."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from orchestra.config.github import check_label
from orchestra.errors import OrchestraError
from orchestra.integrations.github import jobs, lease
from orchestra.integrations.github.client import quota
from orchestra.integrations.github.client.errors import Halt
from orchestra.integrations.github.client.token import find_token
from orchestra.integrations.github.client.transport import Transport
from orchestra.integrations.github.ingest import ci, enqueue, follow_ups, issues
from orchestra.integrations.github.jobs import Kind
from orchestra.integrations.github.publish import outbox
from orchestra.integrations.github.publish.pull_request import publish, take_up
from orchestra.integrations.github.publish.status_comment import report
from orchestra.integrations.github.repo_sync import Context, Note, RepoSync
from orchestra.queue.task import State


@dataclass(frozen=True)
class Pass:
    repo: str
    notes: Sequence[Note]

    @property
    def has_failed(self) -> bool:
        return any(note.action in ("error", "failed") for note in self.notes)


def ingest(
    context: Context, repo: str | None = None, sources: Sequence[str] = (), label: str | None = None
) -> list[Pass]:
    """`sources` narrows it to `issues`, to `ci`, or to both."""
    if label is not None:
        check_label(label)

    def work(repo_sync: RepoSync) -> None:
        enqueue.apply_budget(repo_sync)
        if "issues" in sources or not sources:
            with repo_sync.holding_shared("issues"):
                issues.ingest(repo_sync, label or repo_sync.settings.label)
        if repo_sync.settings.ci.enabled and ("ci" in sources or not sources):
            ci.ingest(repo_sync)
        elif "ci" in sources:
            repo_sync.skip("ci", "disabled", "Set ci.enabled to true.")
        if repo_sync.settings.follow_up.enabled and repo_sync.settings.pr.enabled and not sources:
            follow_ups.ingest(repo_sync)

    return visit(context, repo, work)


def sync(context: Context, repo: str | None = None, retry: bool = False) -> list[Pass]:
    """`retry` makes the steps that keep failing due at once, and publishes what `pr.enabled` kept back."""

    def work(repo_sync: RepoSync) -> None:
        with repo_sync.leased():
            if not repo_sync.dry_run:
                repo_sync.database.write(quota.forget_old)
                if retry:
                    repo_sync.database.write(outbox.retry_all, repo_sync.key)
            found = issues.cancel_withdrawn(repo_sync)
            current = {job.key for job in jobs.newest(found, Kind.ISSUE, Kind.FOLLOW_UP)}
            for job in found:
                if retry:
                    with repo_sync.holding_shared(job.subject):
                        job = take_up(repo_sync, job)
                if job.state == State.DONE and not job.ending:
                    job = publish(repo_sync, job)
                if job.key in current:
                    report(repo_sync, job)

    return visit(context, repo, work, publishes=True)


def visit(
    context: Context, repo: str | None, work: Callable[[RepoSync], None], publishes: bool = False
) -> list[Pass]:
    """Mistakes in the settings, and a missing token, are raised before any request."""
    config = context.config
    names = [config.listed(repo)] if repo else list(config.read().repos)
    urls = set()
    for name in names:
        if settings := config.if_enabled(name):
            urls.add(settings.api_url)
            is_limited = settings.daily_budget_usd is not None
            config.require_agent(name, settings.agent, is_limited=is_limited)
            if publishes and settings.pr.enabled and settings.pr.review:
                config.require_agent(name, settings.pr.judge, settings.pr.judge_model, is_limited)
    tokens = {url: find_token(context.env, url) for url in urls}
    return [Pass(name, _visit(context, name, tokens, work)) for name in names]


def _visit(
    context: Context, name: str, tokens: dict[str, str], work: Callable[[RepoSync], None]
) -> list[Note]:
    settings = context.config.if_enabled(name)
    if settings is None or settings.api_url not in tokens:
        return [Note("", "skip", "It is switched off in the settings.", "disabled")]
    url = settings.api_url
    with closing(Transport(url, tokens[url], context.database, context.dry_run, context.env)) as transport:
        repo_sync = RepoSync(context, name, settings, transport)
        try:
            repo = repo_sync.key
            if not context.dry_run:
                context.database.write(lease.register, repo, name)
            work(repo_sync)
        except (OrchestraError, OSError) as error:
            repo_sync.note("", "wait" if isinstance(error, Halt) else "error", str(error))
    return repo_sync.notes
