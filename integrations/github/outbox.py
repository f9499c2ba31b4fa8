"""Makes each write to GitHub happen once.

A lease lets only one sync at a time work on a repository. The outbox records each step before it runs.
GitHub has no idempotency key, and a write may take effect though its reply is lost, so a step that is
retried first looks for its own effect.
"""

import hashlib
import os
import uuid
from collections.abc import Callable
from typing import NamedTuple

import psutil
from sqlalchemy import delete, null, select, update

from orchestra.clock import format_duration
from orchestra.errors import OrchestraError
from orchestra.integrations.github.client.errors import Deferred, SyncStopped
from orchestra.queue.worker_registry import this_host
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import outbox, repos
from orchestra.store.sql import NOW, constant, text

# Longer than any one request.
LEASE_SECONDS = 120


def register_repo(tx: Transaction, repo: str, name: str) -> None:
    tx.lock(f"github:{repo}")
    if not tx.values(update(repos).where(repos.c.repo == repo).values(name=name).returning(repos.c.repo)):
        tx.insert(repos, {"repo": repo, "name": name})


class Lease:
    def __init__(self, database: Database, repo: str) -> None:
        self._database, self._repo, self._holder = database, repo, uuid.uuid4().hex
        self._ours = update(repos).where(repos.c.repo == repo, repos.c.holder == self._holder)

    def take(self) -> None:
        self._database.write(self._take)

    def _take(self, tx: Transaction) -> None:
        tx.lock(f"github:{self._repo}")
        this = repos.c.repo == self._repo
        for host, pid in tx.rows(select(repos.c.host, repos.c.pid).where(this, repos.c.expires_at > NOW)):
            if host != this_host() or psutil.pid_exists(pid):
                raise SyncStopped(f"Another sync is running for this repository (pid {pid} on {host}).")
        values = {"holder": self._holder, "host": this_host(), "pid": os.getpid()}
        tx.run(update(repos).where(this).values(**values, expires_at=tx.now() + LEASE_SECONDS * 1000))

    def renew(self, tx: Transaction, seconds: float = 0) -> None:
        """Extend it for a step of `seconds`. An expired lease is still ours if nobody took it."""
        until = tx.now() + round((LEASE_SECONDS + seconds) * 1000)
        if not tx.values(self._ours.values(expires_at=until).returning(repos.c.repo)):
            raise SyncStopped("Another sync has taken over.")

    def release(self) -> None:
        self._database.write(lambda tx: tx.run(self._ours.values(holder=null(), expires_at=null())))


# After these, the waits double from a minute to an hour. All the tries take about a day.
IMMEDIATE_TRIES = 3
MOST_TRIES = 30
# How long after a resend the first write may still land.
LATE_WRITE_MS = 3_600_000


class Entry(NamedTuple):
    wanted: str
    tries: int = 0
    tried_at: int = 0
    result: str | None = None
    problem: str | None = None


_THIS = (outbox.c.repo == text("repo_key")) & (outbox.c.key == text("step"))
_ENTRY = select(*(outbox.c[name] for name in Entry._fields)).where(_THIS)
_FORGET = delete(outbox).where(_THIS)


class Outbox:
    """Without a lease it can only be read."""

    def __init__(self, database: Database, repo: str, lease: Lease | None = None) -> None:
        self._database, self._repo, self._lease = database, repo, lease

    def is_settled(self, key: str, wanted: str) -> bool:
        """Whether no duplicate can still appear: the step succeeded on its first try, or long ago."""
        entry, now = self._database.read(self._entry, key, wanted)
        return entry.result is not None and (entry.tries == 1 or now - entry.tried_at > LATE_WRITE_MS)

    def once(self, key: str, wanted: str, step: Callable[[], str], *, again: bool = False) -> str:
        """Run a step, or return its stored result. The step must look for its own effect before it writes.

        `wanted` describes that effect. A different value under the same key starts a new step.
        """
        entry, now = self._database.read(self._entry, key, wanted)
        if entry.result is not None:
            return step() if again else entry.result
        _require_due(entry, now)
        tried = entry._replace(tries=entry.tries + 1, tried_at=now)
        self._database.write(self._store, key, tried)
        try:
            result = step()
        except SyncStopped:
            # Being stopped is no failure, so it never leads to a wait.
            if entry.tries >= IMMEDIATE_TRIES - 1:
                self._database.write(self._store, key, entry)
            raise
        except Deferred:
            # The step did not start, so it does not count as a try.
            self._database.write(self._store, key, entry)
            raise
        except OrchestraError as error:
            self._database.write(self._store, key, tried._replace(problem=str(error)))
            raise
        self._database.write(self._store, key, tried._replace(result=result, problem=None))
        return result

    def _entry(self, tx: Transaction, key: str, wanted: str) -> tuple[Entry, int]:
        digest = hashlib.sha256(wanted.encode()).hexdigest()
        row = tx.row(_ENTRY, repo_key=self._repo, step=key)
        entry = Entry(*row) if row else Entry(digest)
        if entry.wanted != digest:
            # If an earlier write may still arrive, count one try so that duplicates are looked for.
            entry = Entry(digest, tries=int(entry.result is None or entry.tries > 1))
        return entry, tx.now()

    def _store(self, tx: Transaction, key: str, entry: Entry) -> None:
        assert self._lease
        self._lease.renew(tx)
        tx.run(_FORGET, repo_key=self._repo, step=key)
        tx.insert(outbox, {"repo": self._repo, "key": key, **entry._asdict()})


def _require_due(entry: Entry, now: int) -> None:
    problem = entry.problem or "It was interrupted."
    if entry.tries >= MOST_TRIES:
        raise Deferred(f"{problem} Gave up after {entry.tries} tries. Run `orchestra github sync --retry`.")
    if entry.tries >= IMMEDIATE_TRIES:
        wait = min(60 * 2 ** (entry.tries - IMMEDIATE_TRIES), 3600) - (now - entry.tried_at) / 1000
        if wait > 0:
            raise Deferred(f"{problem} The next try is in {format_duration(wait)}, or now with --retry.")


def retry_all(tx: Transaction, repo: str) -> None:
    tx.run(update(outbox).where(outbox.c.repo == repo, outbox.c.result.is_(None)).values(tries=constant(1)))
