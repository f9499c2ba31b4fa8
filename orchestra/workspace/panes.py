"""Panes: what they are called, where they sit, and how they were launched."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Select, func, select, update

from orchestra.errors import InvalidInput, NotFound, did_you_mean
from orchestra.org import tokens
from orchestra.store.engine import Transaction
from orchestra.store.schema import panes
from orchestra.store.sql import text
from orchestra.workspace import tabs

DEFAULT_COLOR = "#3b82f6"
LONGEST_LABEL = 80


@dataclass(frozen=True, slots=True)
class Pane:
    id: str
    site: str
    tab_id: str
    position: int
    label: str
    subtitle: str | None
    color: str
    command: str | None
    args: list[str] | None
    cwd: str
    shell: str | None
    meta: Mapping[str, str]
    # The subject that opened it. Unlike `meta.parent`, nobody can change this.
    opener: str
    token_id: str
    queue: str | None
    on_duty: int
    restarts: int
    created_at: int
    closed_at: int | None = None


def _load(tx: Transaction, query: Select[Any], **parameters: Any) -> list[Pane]:
    found = []
    for row in tx.rows(query, **parameters):
        fields = dict(zip(panes.c.keys(), row, strict=True))
        fields.update(args=json.loads(fields["args"] or "null"), meta=json.loads(fields["meta"]))
        found.append(Pane(**fields))
    return found


_AT_SITE = select(panes).where(panes.c.site == text("site_name"))
_OPEN = _AT_SITE.where(panes.c.closed_at.is_(None)).order_by(panes.c.position)
_BY_ID = _AT_SITE.where(panes.c.id == text("pane_id"))


def open_panes(tx: Transaction, site: str) -> list[Pane]:
    return _load(tx, _OPEN, site_name=site)


def get(tx: Transaction, site: str, pane_id: str) -> Pane | None:
    """Closed ones too, since their output can still be read."""
    return next(iter(_load(tx, _BY_ID, site_name=site, pane_id=pane_id)), None)


def by_label(candidates: list[Pane], label: str) -> Pane:
    found = [pane for pane in candidates if pane.label == label]
    if len(found) > 1:
        raise InvalidInput(
            f"The label {label!r} is ambiguous. Give an id: {', '.join(one.id for one in found)}."
        )
    if not found:
        hint = did_you_mean(label, {pane.label for pane in candidates}) or " list_panes shows them."
        raise NotFound(f"There is no pane {label!r}.{hint}")
    return found[0]


def next_position(tx: Transaction, site: str) -> int:
    last = select(func.max(panes.c.position)).where(panes.c.site == site, panes.c.closed_at.is_(None))
    return int(tx.value(last) or 0) + 1


def add(tx: Transaction, pane: Pane) -> None:
    stored = {"args": json.dumps(pane.args) if pane.args else None, "meta": json.dumps(pane.meta)}
    tx.insert(panes, asdict(pane) | stored)


def change(tx: Transaction, pane: Pane, /, **values: str | int | None) -> None:
    tx.run(update(panes).where(panes.c.id == pane.id).values(**values))


def close(tx: Transaction, pane: Pane) -> None:
    tx.lock(f"workspace:{pane.site}")
    change(tx, pane, closed_at=tx.now(), on_duty=0)
    tokens.retire(tx, pane.token_id)
    tabs.close_if_empty(tx, pane.tab_id)
