"""How checks went, by a digest of the tree, the command and its environment.

It also keeps the models without a price that agents were seen to use.
"""

from sqlalchemy import select

from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import base_checks
from orchestra.store.sql import text

_FINDING = select(base_checks.c.finding).where(base_checks.c.digest == text("wanted"))


def recall(tx: Transaction, digest: str) -> str | None:
    found: str | None = tx.value(_FINDING, wanted=digest)
    return found


def remember(tx: Transaction, digest: str, finding: str) -> None:
    tx.lock(f"base-check:{digest}")
    if recall(tx, digest) is None:
        tx.insert(base_checks, {"digest": digest, "finding": finding})
