"""Steps that must happen once. The intent is stored first, and a step that may have happened is looked for.

GitHub has no idempotency key, and a write may take effect though its answer is lost.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import delete, select, update

from orchestra.clock import format_duration
from orchestra.errors import OrchestraError
from orchestra.integrations.github.client.errors import Deferred, Halt
from orchestra.integrations.github.lease import Lease
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import outbox
from orchestra.store.sql import constant, text

# After these, the waits double from a minute to an hour. All the tries take about a day.
PROMPT_TRIES = 3
MOST_TRIES = 30
# How long after a resend the first write may still land.
DOUBT_MS = 3_600_000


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
        """Whether it was done, and so long ago or so plainly that no duplicate can still appear."""
        entry, now = self._database.read(self._entry, key, wanted)
        return entry.result is not None and (entry.tries == 1 or now - entry.tried_at > DOUBT_MS)

    def once(self, key: str, wanted: str, step: Callable[[], str], *, again: bool = False) -> str:
        """The step's result, from the last time if that is known. The step must look before it writes.

        `wanted` is the state that it brings about: a new one under the same key makes it a new step.
        """
        entry, now = self._database.read(self._entry, key, wanted)
        if entry.result is not None:
            return step() if again else entry.result
        _require_due(entry, now)
        tried = entry._replace(tries=entry.tries + 1, tried_at=now)
        self._database.write(self._store, key, tried)
        try:
            result = step()
        except Halt:
            # Being stopped is no failure, so it never leads to a wait.
            if entry.tries >= PROMPT_TRIES - 1:
                self._database.write(self._store, key, entry)
            raise
        except Deferred:
            # It did not begin, so it was no try.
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
            # An earlier write whose fate is unknown leaves this one in doubt too.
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
    if entry.tries >= PROMPT_TRIES:
        wait = min(60 * 2 ** (entry.tries - PROMPT_TRIES), 3600) - (now - entry.tried_at) / 1000
        if wait > 0:
            raise Deferred(f"{problem} The next try is in {format_duration(wait)}, or now with --retry.")


def retry_all(tx: Transaction, repo: str) -> None:
    tx.run(update(outbox).where(outbox.c.repo == repo, outbox.c.result.is_(None)).values(tries=constant(1)))
