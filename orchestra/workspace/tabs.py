"""Tabs. A window is a number that some tabs share, and one of them is its active tab."""

import secrets
from dataclasses import asdict, dataclass

from sqlalchemy import delete, exists, select

from orchestra.errors import InvalidInput, NotFound
from orchestra.org.authority import Authority, outside_scope
from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import panes, tabs
from orchestra.store.sql import text

FIRST_WINDOW = 1


@dataclass(frozen=True, slots=True)
class Tab:
    id: str
    site: str
    window_id: int
    position: int
    title: str
    color: str | None
    layout: str
    active: int


_ALL = select(tabs).where(tabs.c.site == text("site_name")).order_by(tabs.c.window_id, tabs.c.position)


def all_tabs(tx: Transaction, site: str) -> list[Tab]:
    return [Tab(*row) for row in tx.rows(_ALL, site_name=site)]


def place(
    tx: Transaction,
    site: str,
    authority: Authority,
    window_id: int | None,
    tab_id: str | None,
    own_tab: str | None,
) -> Tab:
    """Where a new pane goes: the tab named, else the window's active tab, else the caller's own."""
    tx.lock(f"workspace:{site}")
    known = all_tabs(tx, site)
    if not known:
        known = [Tab(f"tab-{secrets.token_hex(4)}", site, FIRST_WINDOW, 0, "workspace", None, "auto", 1)]
        tx.insert(tabs, asdict(known[0]))

    def is_allowed(tab: Tab) -> bool:
        return tab.id == own_tab or authority.reaches_tab(tab.id, tab.window_id)

    if tab_id is None and window_id is None:
        return min(known, key=lambda tab: (tab.id != own_tab, not is_allowed(tab), not tab.active))
    for tab in known:
        if tab.id == tab_id or (tab_id is None and tab.window_id == window_id and tab.active):
            if not is_allowed(tab):
                raise outside_scope(f"The tab {tab.id}")
            if window_id not in (None, tab.window_id):
                raise InvalidInput(f"Tab {tab_id} is in window {tab.window_id}. Leave windowId out.")
            return tab
    missing = f"tab {tab_id!r}" if tab_id else f"window {window_id}"
    raise NotFound(f"There is no {missing}. list_panes shows each pane's window and tab.")


def close_if_empty(tx: Transaction, tab_id: str) -> None:
    in_use = exists().where(panes.c.tab_id == tab_id, panes.c.closed_at.is_(None))
    tx.run(delete(tabs).where(tabs.c.id == tab_id, ~in_use))
