"""The token of a pane that is restarted."""

from sqlalchemy import delete, exists, select

from orchestra.errors import Forbidden, NotFound, Unauthenticated
from orchestra.org import tokens
from orchestra.org.authority import Caller
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import tokens as stored
from orchestra.workspace import panes
from orchestra.workspace.panes import Pane


def holder(tx: Transaction, pane: Pane) -> Caller:
    """Who the pane is, if it may restart."""
    if (now := panes.get(tx, pane.site, pane.id)) is None or now.closed_at is not None:
        raise NotFound(f"The pane {pane.id} was closed. Open a new one.")
    try:
        return tokens.holder(tx, pane.token_id)
    except Unauthenticated:
        raise Forbidden(
            f"The token of {pane.id} was revoked or has expired, so it cannot restart. Open a new pane."
        ) from None


def renew(tx: Transaction, pane: Pane, caller: Caller) -> str:
    """A new secret, with what the old one shares with the caller.

    The token keeps its id, so that revoking the pane still ends all that it issued before.
    """
    old = holder(tx, pane)
    parent, issuer = tx.rows(select(stored.c.parent, stored.c.issuer).where(stored.c.id == pane.token_id))[0]
    # A token has one parent. It moves under the caller's if all that could end it still can, and if that
    # gives the caller no say over tokens which it did not issue.
    callers = tokens.chain(tx, caller.token_id) if caller.token_id else []
    has_issued = tx.value(select(exists().where(stored.c.parent == pane.token_id)))
    if callers and parent in (None, *callers) and pane.token_id not in callers and not has_issued:
        parent = caller.token_id
    tx.run(delete(stored).where(stored.c.id == pane.token_id))
    source = Caller(issuer, old.authority, parent)
    return tokens.issue(tx, source, pane.subject, caller.authority.scopes, token_id=pane.token_id).secret
