"""Tabs. Each is in a window, and each open window has one active tab."""

import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field

from sqlalchemy import delete, exists, select, update

from orchestra.errors import InvalidInput, NotFound
from orchestra.org.authority import outside_scope
from orchestra.store.engine import Transaction
from orchestra.store.schema.workspace import panes, tabs
from orchestra.store.sql import text
from orchestra.workspace import windows

DEFAULT_TITLE = "workspace"
LONGEST_TITLE = 80
# The topic notified when a pane, a tab, a window or a project changes.
CHANGES = "workspace"


@dataclass(frozen=True, slots=True)
class Arrangement:
    """How a tab's panes share it, by their ids. Those that have left the tab count for nothing."""

    sizes: Mapping[str, float] = field(default_factory=dict)
    main_fraction: float | None = None
    focused: str | None = None
    zoomed: str | None = None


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
    # The project whose panes gather in it.
    project_id: str | None = None
    arrangement: Arrangement = field(default_factory=Arrangement)


_ALL = select(tabs).where(tabs.c.site == text("site_name")).order_by(tabs.c.window_id, tabs.c.position)


def lock(tx: Transaction, site: str) -> None:
    """Take this before reading what a change of the workspace depends on."""
    tx.lock(f"workspace:{site}")


def all_tabs(tx: Transaction, site: str) -> list[Tab]:
    found = []
    for row in tx.rows(_ALL, site_name=site):
        fields = dict(zip(tabs.c.keys(), row, strict=True))
        fields["arrangement"] = Arrangement(**json.loads(fields["arrangement"] or "{}"))
        found.append(Tab(**fields))
    return found


def add(
    tx: Transaction,
    site: str,
    window_id: int,
    title: str | None = None,
    color: str | None = None,
    layout: str = "auto",
    project_id: str | None = None,
) -> Tab:
    """A window's last tab, and its active one if it has no other. Give it a pane in the same transaction."""
    taken = [tab.position for tab in all_tabs(tx, site) if tab.window_id == window_id]
    title = (title or "").strip()[:LONGEST_TITLE] or DEFAULT_TITLE
    tab_id, position = f"tab-{secrets.token_hex(4)}", max(taken, default=-1) + 1
    tab = Tab(tab_id, site, window_id, position, title, color, layout, int(not taken), project_id)
    tx.insert(tabs, asdict(tab) | {"arrangement": None})
    tx.notify(CHANGES)
    return tab


def change(tx: Transaction, tab: Tab, /, **values: str | int | None) -> None:
    tx.run(update(tabs).where(tabs.c.id == tab.id).values(**values))
    tx.notify(CHANGES)


def arrange(tx: Transaction, tab: Tab, arrangement: Arrangement) -> None:
    change(tx, tab, arrangement=json.dumps(asdict(arrangement)))


def activate(tx: Transaction, tab: Tab) -> None:
    tx.run(update(tabs).where(tabs.c.site == tab.site, tabs.c.window_id == tab.window_id).values(active=0))
    change(tx, tab, active=1)


def place(
    tx: Transaction,
    site: str,
    is_allowed: Callable[[Tab], bool],
    window_id: int | None,
    tab_id: str | None,
    own_tab: str | None,
) -> Tab:
    """Where a new pane goes: the tab named, else the window's active tab, else the caller's own."""
    known = all_tabs(tx, site) or [add(tx, site, windows.first(tx, site))]
    if tab_id is None and window_id is None:
        return min(known, key=lambda tab: (tab.id != own_tab, not is_allowed(tab), not tab.active))
    for tab in known:
        if tab.id == tab_id or (tab_id is None and tab.window_id == window_id and tab.active):
            if tab.id != own_tab and not is_allowed(tab):
                raise outside_scope(f"The tab {tab.id}")
            if window_id not in (None, tab.window_id):
                raise InvalidInput(f"Tab {tab_id} is in window {tab.window_id}. Leave windowId out.")
            return tab
    raise missing(f"window {window_id}" if tab_id is None else f"tab {tab_id!r}")


def missing(what: str) -> NotFound:
    return NotFound(f"There is no {what}. list_panes shows each pane's window and tab.")


def close_if_empty(tx: Transaction, site: str, tab_id: str) -> None:
    """If it was its window's active tab, the nearest one takes over."""
    if tx.value(select(exists().where(panes.c.tab_id == tab_id, panes.c.closed_at.is_(None)))):
        return
    known = {tab.id: tab for tab in all_tabs(tx, site)}
    if closed := known.pop(tab_id, None):
        tx.run(delete(tabs).where(tabs.c.id == tab_id))
        others = [tab for tab in known.values() if tab.window_id == closed.window_id]
        if closed.active and others:
            activate(tx, min(others, key=lambda tab: abs(tab.position - closed.position)))
