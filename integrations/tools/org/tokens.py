"""Handing on a part of one's authority, and taking it back."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from orchestra import limits
from orchestra.errors import Forbidden, InvalidInput, NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import PositiveMs, Reply, tool
from orchestra.org import tokens
from orchestra.org.authority import Right, Scope, outside_scope
from orchestra.queue import budgets
from orchestra.store.engine import Transaction
from orchestra.workspace.chart import address

RightName = Literal["read", "write", "message", "spawn", "input", "mint"]
_SUBTREE = "A pane, with all that is ever under it. true: the paneIds, or else the token's own holder"
_HINT = "Give it to a pane as env.ORCHESTRA_TOKEN in open_pane. It is shown only this once."


@tool("org", Right.MINT)
def mint_token(
    call: Call,
    window_ids: list[int] | None = None,
    tab_ids: list[str] | None = None,
    pane_ids: list[str] | None = None,
    queues: list[str] | None = None,
    subtree: Annotated[str | bool, Field(description=_SUBTREE)] = False,
    rights: list[RightName] | None = None,
    ttl_ms: PositiveMs | None = None,
    budget_usd: Annotated[float | None, Field(description="For all agents' work that comes from it")] = None,
    budget_tokens: int | None = None,
) -> Reply:
    """Create a token with part of your authority. It reaches only what you list, and ends when yours does."""
    budget = budgets.Limit(budget_usd, budget_tokens)
    if not (window_ids or tab_ids or pane_ids or queues or subtree or rights or budget):
        raise InvalidInput(
            "A token needs a limit: give windowIds, tabIds, paneIds, queues, subtree, rights or budgetUsd."
        )
    for queue in queues or ():
        limits.check_name("A queue's name", queue)
    for right in rights or ():
        call.caller.require(Right(right), "Handing that right on")

    def mint(tx: Transaction) -> Reply:
        token_id = tokens.new_id()
        subject = f"token:{token_id}"
        _check_places(call, tx, window_ids or (), tab_ids or ())
        panes = [call.pane(tx, name or "?") for name in pane_ids or ()]
        roots = [call.pane(tx, subtree)] if subtree and isinstance(subtree, str) else panes
        scope = Scope(
            window_ids=tuple(window_ids or ()),
            tab_ids=tuple(tab_ids or ()),
            pane_ids=tuple(pane.id for pane in panes),
            subtrees=(tuple(pane.subject for pane in roots) or (subject,)) if subtree else (),
            queues=tuple(map(call.queue, queues or ())),
            rights=None if rights is None else tuple(rights),
        )
        issued = tokens.issue(tx, call.caller, subject, [scope], token_id=token_id, ttl_ms=ttl_ms)
        if budget:
            budgets.set_limit(tx, subject, budget)
        shown = views.view(scope, ("window_ids", "tab_ids", "pane_ids", "queues", "rights"))
        return {
            "token": issued.secret,
            "tokenId": token_id,
            "scope": shown | ({"subtree": list(map(address, scope.subtrees))} if subtree else {}),
            "expiresAt": tokens.expiry_ms(tx, token_id),
            "port": call.services.http_port,
            "events": call.services.http_port and f"http://127.0.0.1:{call.services.http_port}/mcp",
            "hint": _HINT,
        }

    return call.database.write(mint)


def _check_places(call: Call, tx: Transaction, window_ids: Sequence[int], tab_ids: Sequence[str]) -> None:
    known, authority = call.chart(tx).tabs, call.caller.authority
    for window_id in window_ids:
        if not authority.reaches_window(window_id):
            raise outside_scope(f"The window {window_id}")
        if all(tab.window_id != window_id for tab in known.values()):
            raise NotFound(f"There is no window {window_id}. list_panes shows each pane's window.")
    for tab_id in tab_ids:
        if tab_id not in known:
            raise NotFound(f"There is no tab {tab_id!r}. list_panes shows each pane's tab.")
        if not authority.reaches_tab(tab_id, known[tab_id].window_id):
            raise outside_scope(f"The tab {tab_id}")


@tool("org", Right.MINT, destructive=True)
def revoke_token(
    call: Call, token: str | None = None, token_id: str | None = None, pane_id: str | None = None
) -> Reply:
    """Revoke a token that came from yours, and all tokens created with it. Name it by its text, its id or its
    pane."""
    if sum(given is not None for given in (token, token_id, pane_id)) != 1:
        raise InvalidInput("revoke_token needs exactly one of token, tokenId and paneId.")

    def revoke(tx: Transaction) -> Reply:
        found = (
            call.pane(tx, pane_id, closed_too=True).token_id
            if pane_id
            else token_id or tokens.id_of(tx, token or "")
        )
        chain = tokens.chain(tx, found) if found else []
        if not found or not chain:
            raise NotFound("There is no such token. The root token and tasks' tokens cannot be revoked.")
        own = call.caller.token_id
        if call.caller.task_id:
            # A task's token derives from its worker's, and has less authority.
            is_above = call.caller.subject in {tokens.issuer(tx, one) for one in chain}
        else:
            # Not by its subject: a minted token may speak for a pane, without having issued what that did.
            is_above = own is None or own in chain
        if not is_above:
            raise Forbidden("That token did not come from yours, so you cannot revoke it.")
        tokens.revoke(tx, found)
        return {"tokenId": found, "revoked": True}

    return call.database.write(revoke)
