"""Who has a pane's keyboard: an agent that locked it, or a person who took it over."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import delete, select

from orchestra.org.authority import Caller
from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import pane_holds
from orchestra.store.sql import NOW, text
from orchestra.workspace.tabs import CHANGES

Kind = Literal["lock", "manual"]
_A_PERSON = "a person"


@dataclass(frozen=True, slots=True)
class Hold:
    owner: str
    subject: str
    expires_at: float

    def admits(self, caller: Caller, owner: str | None) -> bool:
        """Refusals show the owner's name, so the name alone must not be enough."""
        return owner == self.owner and (caller.subject == self.subject or caller.is_person)


_LIVE = select(pane_holds.c.pane_id, pane_holds.c.owner, pane_holds.c.subject, pane_holds.c.expires_at).where(
    pane_holds.c.kind == text("wanted"), pane_holds.c.expires_at > NOW
)


def live(tx: Transaction, kind: Kind) -> dict[str, Hold]:
    """By pane id."""
    rows = tx.rows(_LIVE, wanted=kind)
    return {pane_id: Hold(owner, subject, until / 1000) for pane_id, owner, subject, until in rows}


def take(tx: Transaction, pane_id: str, kind: Kind, caller: Caller, owner: str, ttl_ms: int) -> Hold:
    """The hold afterwards: the caller's own, new or renewed, or else the one that kept it out."""
    if held := drop(tx, pane_id, kind, caller, owner):
        return held
    until = tx.now() + ttl_ms
    row = {"pane_id": pane_id, "kind": kind, "owner": owner, "subject": caller.subject, "expires_at": until}
    tx.insert(pane_holds, row)
    return Hold(owner, caller.subject, until / 1000)


def drop(tx: Transaction, pane_id: str, kind: Kind, caller: Caller, owner: str) -> Hold | None:
    """Returns the hold if it is someone else's, and so stays."""
    tx.lock(f"hold:{pane_id}")
    held = live(tx, kind).get(pane_id)
    if held and not held.admits(caller, owner):
        return held
    tx.run(delete(pane_holds).where(pane_holds.c.pane_id == pane_id, pane_holds.c.kind == kind))
    return None


def set_manual(tx: Transaction, pane_id: str, person: Caller, ttl_ms: int | None) -> None:
    """Take a pane over for a time, or with None hand it back."""
    if ttl_ms is None:
        drop(tx, pane_id, "manual", person, _A_PERSON)
    else:
        take(tx, pane_id, "manual", person, _A_PERSON, ttl_ms)
    tx.notify(CHANGES)
