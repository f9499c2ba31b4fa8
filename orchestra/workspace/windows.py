"""Windows. One is open while it has a tab. Its row stays, since a token may still name its number."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import func, select

from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import windows

FIRST = 1


@dataclass(frozen=True, slots=True)
class Window:
    id: int
    title: str | None = None
    bounds: Mapping[str, float | bool] | None = None


def get(tx: Transaction, site: str, window_id: int) -> Window:
    wanted = (windows.c.site == site) & (windows.c.id == window_id)
    title, bounds = tx.row(select(windows.c.title, windows.c.bounds).where(wanted)) or (None, None)
    return Window(window_id, title, json.loads(bounds or "null"))


def add(
    tx: Transaction, site: str, title: str | None = None, bounds: Mapping[str, float | bool] | None = None
) -> int:
    """A window with a number that none has had."""
    window_id = int(tx.value(select(func.max(windows.c.id)).where(windows.c.site == site)) or 0) + 1
    stored = json.dumps(bounds) if bounds else None
    tx.insert(windows, {"site": site, "id": window_id, "title": title, "bounds": stored})
    return window_id


def first(tx: Transaction, site: str) -> int:
    """The window that opens when a pane needs one and none is open."""
    return FIRST if tx.row(select(windows.c.id).where(windows.c.site == site)) else add(tx, site)
