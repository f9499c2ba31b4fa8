"""The state of one repository during one ingest or sync."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar

from orchestra.config.github import Repo
from orchestra.errors import InvalidInput, OrchestraError, StoreError
from orchestra.integrations.github import jobs, task_state, untrusted
from orchestra.integrations.github.client.api import Api
from orchestra.integrations.github.client.errors import Deferred, SyncStopped
from orchestra.integrations.github.client.records import Pull
from orchestra.integrations.github.client.transport import Transport
from orchestra.integrations.github.clone import Clone
from orchestra.integrations.github.jobs import Job
from orchestra.integrations.github.outbox import Lease, Outbox
from orchestra.integrations.github.settings import Config
from orchestra.store.database import Database
from orchestra.store.engine import Transaction

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    """The caller's database, settings, directory and environment."""

    database: Database
    config: Config
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    dry_run: bool = False


@dataclass(frozen=True)
class Note:
    """One thing that a sync did or skipped. A skip's `reason` is a fixed word."""

    subject: str
    action: str
    detail: str = ""
    reason: str | None = None


class RepoSync:
    def __init__(self, context: Context, name: str, settings: Repo, transport: Transport) -> None:
        self.context, self.name, self.settings = context, name, settings
        self.database, self.dry_run = context.database, context.dry_run
        self.api = Api(transport, name)
        self.notes: list[Note] = []
        self._transport = transport
        self._lease: Lease | None = None
        self._publishing = False
        self._tips: dict[str, str] = {}

    @cached_property
    def key(self) -> str:
        return f"{self.settings.api_url}#{self.api.repository.id}"

    @cached_property
    def directory(self) -> Path:
        """Where its clone is looked for, and from there the nearest orchestra.toml."""
        return self.context.config.checkout(self.settings) or self.context.cwd

    @cached_property
    def checkout(self) -> Clone | None:
        """The one in the settings, or else the current directory if that is a clone of this repository."""
        named = self.context.config.checkout(self.settings)
        try:
            found = Clone.at(self.directory, self.settings.pr.remote, self.context.env)
            found.require_clone_of(self.api.repository)
        except InvalidInput:
            if named:
                raise
            return None
        return found

    @cached_property
    def open_pulls(self) -> dict[int, Pull]:
        """Our open pull requests, which are those from branches with our prefix."""
        prefix = f"{self.settings.prefix}/"
        return {pull.number: pull for pull in self.api.open_pulls() if pull.branch.startswith(prefix)}

    def branch_tip(self, branch: str) -> str:
        """Fetched once for the many pull requests that share a base."""
        assert self.checkout
        if branch not in self._tips:
            self._tips[branch] = self.checkout.fetch_branch(branch)
        return self._tips[branch]

    def forget_tips(self) -> None:
        self._tips.clear()

    @property
    def is_full(self) -> bool:
        most = self.settings.max_open_prs
        return most is not None and len(self.open_pulls) >= most

    def jobs(self) -> list[Job]:
        """Oldest first, each up to date with its task."""
        found = self.database.read(
            lambda tx: [(job, task_state.progress(tx, job)) for job in jobs.of_repo(tx, self.key)]
        )
        return [self.save(job, **progress) for job, progress in found]

    def refreshed(self, job: Job) -> Job:
        return self.save(job, **self.database.read(task_state.progress, job))

    def save(self, job: Job, **changes: Any) -> Job:
        changes = {name: value for name, value in changes.items() if getattr(job, name) != value}
        if self.dry_run or not changes:
            return job.model_copy(update=changes)
        return self.write(jobs.change, self.key, job.key, changes)

    def write(self, work: Callable[..., T], *args: object) -> T:
        """To the database. A sync that froze, and lost its lease, must not undo what the next one stored."""

        @wraps(work)
        def under_lease(tx: Transaction, *args: object) -> T:
            if self._lease:
                self._lease.renew(tx)
            return work(tx, *args)

        return self.database.write(under_lease, *args)

    def redacted(self, job: Job) -> Job:
        """With its agent's message as it may be posted, since the agent could read this machine."""
        env, home = self.context.env, self.context.config.home.path
        folders = {
            self.directory: ".",
            home: "~",
            Path(env.get("HOME", "/")): "~",
        }
        return job.model_copy(update={"summary": untrusted.redacted(job.summary, env, folders)})

    def note(self, subject: str, action: str, detail: str = "") -> None:
        self.notes.append(Note(subject, action, detail))

    def skip(self, subject: str, reason: str, detail: str = "") -> None:
        self.notes.append(Note(subject, "skip", detail, reason))

    @contextmanager
    def noting_errors(self, subject: str) -> Iterator[None]:
        """Record an error about one subject as a note, so that the sync goes on to the next."""
        try:
            yield
        except (SyncStopped, StoreError):
            raise
        except OrchestraError as error:
            self.note(subject, "wait" if isinstance(error, Deferred) else "error", str(error))

    @property
    def outbox(self) -> Outbox:
        return Outbox(self.database, self.key, self._lease)

    @contextmanager
    def leased(self) -> Iterator[None]:
        if self.dry_run:
            yield
            return
        lease = Lease(self.database, self.key)
        lease.take()
        self._lease, self._transport.before_write = lease, self.confirm
        try:
            yield
        finally:
            lease.release()

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Inside this block, switching `pr.enabled` off stops the next write too."""
        self._publishing = True
        try:
            yield
        finally:
            self._publishing = False

    def require_enabled(self) -> None:
        settings = self.context.config.if_enabled(self.name)
        if settings is None or (self._publishing and not settings.pr.enabled):
            raise SyncStopped("The repository was switched off in the settings.")

    def confirm(self, seconds: float = 0) -> None:
        """Before each write, check that the repository is still enabled, and renew the lease."""
        assert self._lease
        self.require_enabled()
        self.database.write(self._lease.renew, seconds)
