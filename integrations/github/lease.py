"""One syncer at a time for each repository."""

import os
import uuid

import psutil
from sqlalchemy import null, select, update

from orchestra.integrations.github.client.errors import Halt
from orchestra.queue.worker_registry import this_host
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import repos
from orchestra.store.sql import NOW

# Longer than any one request.
SECONDS = 120


def register(tx: Transaction, repo: str, name: str) -> None:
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
                raise Halt(f"Another sync is at work on it (pid {pid} on {host}).")
        values = {"holder": self._holder, "host": this_host(), "pid": os.getpid()}
        tx.run(update(repos).where(this).values(**values, expires_at=tx.now() + SECONDS * 1000))

    def renew(self, tx: Transaction, seconds: float = 0) -> None:
        """For a step that may take so long. A lease that ran out is still ours if nobody took it."""
        until = tx.now() + round((SECONDS + seconds) * 1000)
        if not tx.values(self._ours.values(expires_at=until).returning(repos.c.repo)):
            raise Halt("Another sync has taken over.")

    def release(self) -> None:
        self._database.write(lambda tx: tx.run(self._ours.values(holder=null(), expires_at=null())))
