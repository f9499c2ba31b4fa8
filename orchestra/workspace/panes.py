"""Panes: what they are called, where they sit, and how they were launched."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import Select, delete, func, select, update

from orchestra import limits
from orchestra.errors import Conflict
from orchestra.home import Home
from orchestra.org import tokens
from orchestra.queue.worker_registry import this_host
from orchestra.store.engine import Row, Transaction
from orchestra.store.schema.workspace import pane_holds, panes
from orchestra.store.sql import text
from orchestra.workspace import tabs

DEFAULT_COLOR = "#3b82f6"
LONGEST_LABEL = 80
META_BYTES = 16 * 1024


@dataclass(frozen=True, slots=True)
class Pane:
    id: str
    site: str
    tab_id: str
    position: int
    label: str
    # What the input allowlist matches, since anyone in scope can rename a pane.
    first_label: str
    subtitle: str | None
    color: str
    command: str | None
    args: list[str] | None
    cwd: str
    shell: str | None
    meta: Mapping[str, str]
    # The subject that it is under. `meta.parent` asks for one, and this is what was allowed.
    parent: str
    token_id: str
    # The subject of the minted token that it was opened with.
    handed_token: str | None
    # The queue that it serves, if it holds a worker.
    queue: str | None
    # Its worker has not left of its own accord. If it has exited all the same, it crashed.
    on_duty: int
    restarts: int
    created_at: int
    closed_at: int | None = None
    font_size: int | None = None

    @property
    def subject(self) -> str:
        return f"pane:{self.id}"


def site_of(home: Home) -> str:
    """Panes belong to one home on one machine, and several of those can share a database."""
    return f"{this_host()}:{home.original_path(str(home.path))}"


def _load(tx: Transaction, query: Select[Any], **parameters: Any) -> list[Pane]:
    return list(map(_from_row, tx.rows(query, **parameters)))


@lru_cache(maxsize=1024)
def _from_row(row: Row) -> Pane:
    """Most calls and maintenance jobs read panes, which seldom change."""
    fields = dict(zip(panes.c.keys(), row, strict=True))
    fields.update(args=json.loads(fields["args"] or "null"), meta=json.loads(fields["meta"]))
    return Pane(**fields)


_AT_SITE = select(panes).where(panes.c.site == text("site_name"))
_OPEN = _AT_SITE.where(panes.c.closed_at.is_(None)).order_by(panes.c.position)
_COUNT_OPEN = select(func.count()).where(panes.c.site == text("site_name"), panes.c.closed_at.is_(None))
_BY_ID = _AT_SITE.where(panes.c.id == text("pane_id"))


def open_panes(tx: Transaction, site: str) -> list[Pane]:
    return _load(tx, _OPEN, site_name=site)


def get(tx: Transaction, site: str, pane_id: str) -> Pane | None:
    """Closed ones too, since their output can still be read."""
    return next(iter(_load(tx, _BY_ID, site_name=site, pane_id=pane_id)), None)


def next_position(tx: Transaction, site: str) -> int:
    last = select(func.max(panes.c.position)).where(panes.c.site == site, panes.c.closed_at.is_(None))
    return int(tx.value(last) or 0) + 1


def check_room(tx: Transaction, site: str, count: int) -> None:
    already = tx.value(_COUNT_OPEN, site_name=site)
    if already + count > limits.PANES:
        raise Conflict(
            f"{already} panes are open, and {count} more would pass the limit of {limits.PANES}. "
            "Close some: those that have exited count too."
        )


def add(tx: Transaction, pane: Pane) -> None:
    stored = {"args": json.dumps(pane.args) if pane.args else None, "meta": json.dumps(pane.meta)}
    check_meta(pane.meta)
    tx.insert(panes, asdict(pane) | stored)
    tx.notify(tabs.CHANGES)


def check_meta(meta: Mapping[str, str]) -> None:
    limits.encode("A pane's meta", json.dumps(meta), META_BYTES)


def change(tx: Transaction, pane: Pane, /, **values: str | int | None) -> None:
    tx.run(update(panes).where(panes.c.id == pane.id).values(**values))
    tx.notify(tabs.CHANGES)


def close(tx: Transaction, pane: Pane) -> None:
    tabs.lock(tx, pane.site)
    change(tx, pane, closed_at=tx.now(), on_duty=0)
    tx.run(delete(pane_holds).where(pane_holds.c.pane_id == pane.id))
    tokens.retire(tx, pane.token_id)
    # It may have been moved while its processes were ending.
    tabs.close_if_empty(tx, pane.site, (get(tx, pane.site, pane.id) or pane).tab_id)
