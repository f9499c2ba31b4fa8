"""Tokens. The root's is a file, a pane's is stored hashed, and an attempt's is signed and never stored."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable
from typing import NamedTuple, cast

from sqlalchemy import exists, func, select, update

from orchestra.errors import Unauthenticated
from orchestra.org.authority import Authority, Caller, Scope
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import tokens
from orchestra.store.schema.queue import state_is, tasks
from orchestra.store.sql import NOW, number, text


class Issued(NamedTuple):
    id: str
    secret: str


def new_id() -> str:
    return secrets.token_hex(8)


def issue(
    tx: Transaction,
    issuer: Caller,
    subject: str,
    limits: Iterable[Scope] = (),
    *,
    token_id: str | None = None,
    ttl_ms: int | None = None,
) -> Issued:
    """A token for `subject`, with the issuer's authority within `limits`. It ends when the issuer's does."""
    issued = Issued(token_id or new_id(), secrets.token_hex(32))
    row = {
        "id": issued.id,
        "hash": _hash(issued.secret),
        "parent": issuer.token_id,
        "subject": subject,
        "issuer": issuer.subject,
        "authority": issuer.authority.within(limits).to_json(),
        "created_at": tx.now(),
        "expires_at": ttl_ms and tx.now() + ttl_ms,
    }
    tx.insert(tokens, row)
    return issued


def revoke(tx: Transaction, token_id: str) -> None:
    """End a token, and so all that were issued from it."""
    tx.run(
        update(tokens).where(tokens.c.id == token_id, tokens.c.revoked_at.is_(None)).values(revoked_at=NOW)
    )


def retire(tx: Transaction, token_id: str) -> None:
    """Forget the secret of a holder that is gone. What it issued lives on, as its workers do."""
    tx.run(update(tokens).where(tokens.c.id == token_id).values(hash=f"retired:{token_id}"))


def for_attempt(root_token: str, task: Task, worker: Caller) -> str:
    """It holds exactly as long as the attempt's lease, and costs no write."""
    claim = f"{task.id}.{task.claims}.{worker.token_id or ''}"
    return f"{claim}.{_sign(root_token, claim)}"


_BY_HASH = select(tokens.c.id).where(tokens.c.hash == text("digest"))
_ITSELF = select(tokens).where(tokens.c.id == text("token_id")).cte("lineage", recursive=True)
_LINEAGE = _ITSELF.union_all(select(tokens).join(_ITSELF, tokens.c.id == _ITSELF.c.parent))
_HAS_ENDED = exists().where(_LINEAGE.c.revoked_at.is_not(None) | (_LINEAGE.c.expires_at <= NOW))
_HOLDER = select(tokens.c.subject, tokens.c.authority).where(tokens.c.id == text("token_id"), ~_HAS_ENDED)
_RUNNING = select(tasks.c.authority).where(
    tasks.c.id == text("task_id"), tasks.c.claims == number("attempt"), state_is("claimed")
)


def is_root(root_token: str, token: str) -> bool:
    return _same(token, root_token)


def authenticate(tx: Transaction, root_token: str, token: str) -> Caller:
    if is_root(root_token, token):
        return Caller()
    claim, _, signature = token.rpartition(".")
    if claim and _same(signature, _sign(root_token, claim)):
        task_id, attempt, worker_token = claim.split(".")
        running = tx.row(_RUNNING, task_id=task_id, attempt=int(attempt))
        if running is None:
            raise Unauthenticated(
                f"This token ended with attempt {attempt} of task {task_id[:8]}. Stop that work."
            )
        worker = holder(tx, worker_token or None)
        authority = worker.authority.within(Authority.from_json(running[0]).scopes)
        return Caller(f"task:{task_id}", authority, worker.token_id)
    token_id = id_of(tx, token)
    if token_id is None:
        raise Unauthenticated("The token is unknown here. Check ORCHESTRA_TOKEN and ORCHESTRA_HOME.")
    return holder(tx, token_id)


def holder(tx: Transaction, token_id: str | None) -> Caller:
    """The caller behind a stored token, if it and all above it still hold. None means the root."""
    if token_id is None:
        return Caller()
    row = tx.row(_HOLDER, token_id=token_id)
    if row is None:
        raise Unauthenticated("The token was revoked or has expired. Ask who gave it to you for another.")
    return Caller(row[0], Authority.from_json(row[1]), token_id)


def id_of(tx: Transaction, secret: str) -> str | None:
    return cast(str | None, tx.value(_BY_HASH, digest=_hash(secret)))


_ISSUER = select(tokens.c.issuer).where(tokens.c.id == text("token_id"))
_CHAIN = select(_LINEAGE.c.id)
_EXPIRY = select(func.min(_LINEAGE.c.expires_at))


def issuer(tx: Transaction, token_id: str) -> str | None:
    return cast(str | None, tx.value(_ISSUER, token_id=token_id))


def chain(tx: Transaction, token_id: str) -> list[str]:
    """A token's id and the ids of all that it was issued from."""
    return tx.values(_CHAIN, token_id=token_id)


def expiry_ms(tx: Transaction, token_id: str | None) -> int | None:
    return cast(int | None, tx.value(_EXPIRY, token_id=token_id))


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _sign(key: str, message: str) -> str:
    return hmac.digest(key.encode(), message.encode(errors="replace"), "sha256").hex()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
