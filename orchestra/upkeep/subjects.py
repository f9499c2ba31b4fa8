"""Closed panes and ended tokens. Their rows are the links of the organisation, so many must outlast them.

A row stays while anything that stays names it: a missing token would lift the revocation of those that it
issued, and a missing pane would cut its subtree from those above it.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import delete, select

from orchestra.store.engine import Transaction
from orchestra.store.schema.commands import shells
from orchestra.store.schema.ledger import statuses
from orchestra.store.schema.org import tokens
from orchestra.store.schema.pane_configs import pane_configs
from orchestra.store.schema.prompts import prompts
from orchestra.store.schema.queue import tasks
from orchestra.store.schema.schedules import schedules
from orchestra.store.schema.speech import talkers
from orchestra.store.schema.workspace import panes
from orchestra.store.sql import NOW, among, number, text

_TOKENS = select(*tokens.c["id", "parent", "subject", "issuer", "expires_at", "revoked_at"])
_PANES = select(*panes.c["id", "site", "parent", "handed_token"])
_NAMING_SUBJECTS = (tasks.c.creator, schedules.c.creator, prompts.c.sender)
_NAMING_TOKENS = (schedules.c.token_id, prompts.c.token_id)
_CLOSED = select(panes.c.id).where(panes.c.site == text("site_name"), panes.c.closed_at < NOW - number("age"))


@dataclass(frozen=True, slots=True)
class _Token:
    id: str
    parent: str | None
    subject: str
    issuer: str
    expires_at: int | None
    revoked_at: int | None


def long_closed_panes(tx: Transaction, site: str, age_ms: int) -> list[str]:
    return tx.values(_CLOSED, site_name=site, age=age_ms)


def forgotten(
    tx: Transaction, site: str, erased_panes: Collection[str], token_age_ms: int, held_tokens: Collection[str]
) -> list[str]:
    """The subjects that can go, each before the one whose token issued its own.

    Only those panes go whose files were erased, so each site deletes its own.
    """
    stored = {row[0]: _Token(*row) for row in tx.rows(_TOKENS)}
    names: dict[str, set[str | None]] = defaultdict(set)
    needed: list[str | None] = []
    for pane_id, its_site, parent, handed_token in tx.rows(_PANES):
        names[f"pane:{pane_id}"] |= {parent, handed_token}
        if its_site != site or pane_id not in erased_panes:
            needed.append(f"pane:{pane_id}")
    cutoff = tx.now() - token_age_ms
    depths = {}
    for token in stored.values():
        chain = [token]
        while above := stored.get(chain[-1].parent or ""):
            chain.append(above)
        depths[token.subject] = len(chain)
        names[token.subject] |= {token.issuer, *(one.subject for one in chain[1:2])}
        has_ended = any(end and end < cutoff for one in chain for end in (one.expires_at, one.revoked_at))
        if not has_ended and not token.subject.startswith("pane:"):
            needed.append(token.subject)
    for column in _NAMING_SUBJECTS:
        needed += tx.values(select(column).distinct())
    held = [*held_tokens, *(one for column in _NAMING_TOKENS for one in tx.values(select(column)))]
    needed += [stored[token_id].subject for token_id in held if token_id in stored]
    while needed:
        needed += names.pop(needed.pop() or "", ())
    return sorted(names, key=lambda subject: -depths.get(subject, 0))


def forget(tx: Transaction, subjects: Sequence[str]) -> None:
    """Their inboxes are left alone, since unread mail is never deleted."""
    pane_ids = [subject.removeprefix("pane:") for subject in subjects if subject.startswith("pane:")]
    for column in (tokens.c.subject, statuses.c.subject, shells.c.subject):
        tx.run(delete(column.table).where(among(column, "subjects")), subjects=list(subjects))
    for column in (panes.c.id, pane_configs.c.pane_id, talkers.c.pane_id, shells.c.pane_id):
        tx.run(delete(column.table).where(among(column, "pane_ids")), pane_ids=pane_ids)
