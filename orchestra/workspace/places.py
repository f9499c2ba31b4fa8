"""The tabs and windows that a caller may use, and moving panes between them."""

from dataclasses import replace

from sqlalchemy import select

from orchestra.errors import Forbidden, Unauthenticated
from orchestra.org import tokens
from orchestra.org.authority import Authority, Caller, Place, outside_scope
from orchestra.store.engine import Transaction
from orchestra.store.schema.org import tokens as stored_tokens
from orchestra.workspace import panes, tabs, windows
from orchestra.workspace.chart import Chart
from orchestra.workspace.panes import Pane
from orchestra.workspace.projects import Project
from orchestra.workspace.tabs import Tab


class Places:
    """For a write: it takes the workspace's lock. It sees tabs and panes as they were when first asked."""

    def __init__(self, tx: Transaction, site: str, caller: Caller) -> None:
        tabs.lock(tx, site)
        self._tx = tx
        self._site = site
        self._caller = caller
        self._chart = Chart(tx, site)

    def members(self, tab: Tab) -> list[Pane]:
        return [pane for pane in self._chart.open_panes if pane.tab_id == tab.id]

    def controls(self, tab: Tab) -> bool:
        """A scope has a tab if it lists it or its window, or if a subtree of it holds all its panes."""
        return all(
            scope.reaches_tab(tab.id, tab.window_id)
            or all(scope.reaches_under(self._chart.lineage(pane.subject)) for pane in self.members(tab))
            for scope in self._caller.authority.scopes
        )

    def tab(self, tab_id: str | None) -> Tab:
        """A tab to change: the one named, or the first active tab that the caller has."""
        known = self._chart.tabs
        if tab_id is None and known:
            tab_id = min(known.values(), key=lambda tab: (not self.controls(tab), not tab.active)).id
        if tab_id not in known:
            raise tabs.missing("open tab" if tab_id is None else f"tab {tab_id!r}")
        if not self.controls(known[tab_id]):
            raise outside_scope(f"The tab {tab_id}")
        return known[tab_id]

    def for_panes(self, window_id: int | None, tab_id: str | None) -> Tab:
        own = self._chart.pane(self._caller.pane_id)
        return tabs.place(self._tx, self._site, self.controls, window_id, tab_id, own.tab_id if own else None)

    def window(self, window_id: int | None) -> int:
        """A window for a new tab: the one named, else the one in which a new pane would open."""
        known = self._chart.tabs.values()
        if window_id is None:
            window_id = self.for_panes(None, None).window_id if known else windows.first(self._tx, self._site)
        elif window_id not in ({tab.window_id for tab in known} or {windows.first(self._tx, self._site)}):
            raise tabs.missing(f"window {window_id}")
        # Whether a subtree does hold the tab's panes is checked as each is put there.
        if not all(one.reaches_tab(None, window_id) or one.subtrees for one in self._caller.authority.scopes):
            raise outside_scope(f"The window {window_id}")
        return window_id

    def of_project(self, project: Project, window_id: int | None) -> Tab:
        """The project's tab, in `window_id` if that is given. It is made if the caller has none."""
        for tab in self._chart.tabs.values():
            if tab.project_id == project.id and window_id in (None, tab.window_id) and self.controls(tab):
                return tab
        window_id = self.window(window_id)
        return tabs.add(self._tx, self._site, window_id, project.name, project.color, project_id=project.id)

    def move(self, pane: Pane, target: Tab) -> None:
        if pane.tab_id == target.id:
            return
        before = self._chart.place(pane)
        after = replace(before, tab_id=target.id, window_id=target.window_id)
        authority = self._caller.authority
        if not authority.reaches_pane(after):
            raise outside_scope("The place where the pane would be")
        has_both = all(authority.reaches_tab(place.tab_id, place.window_id) for place in (before, after))
        if not has_both and self._changes_a_reach(before, after):
            raise Forbidden(
                f"That would change who reaches {pane.id}, so it needs both tabs in your token's scope."
            )
        panes.change(self._tx, pane, tab_id=target.id, position=panes.next_position(self._tx, self._site))
        tabs.close_if_empty(self._tx, self._site, pane.tab_id)

    def _changes_a_reach(self, before: Place, after: Place) -> bool:
        for token_id, stored in self._tx.rows(select(stored_tokens.c.id, stored_tokens.c.authority)):
            authority = Authority.from_json(stored)
            if authority.reaches_pane(before) != authority.reaches_pane(after):
                try:
                    tokens.holder(self._tx, token_id)
                except Unauthenticated:
                    continue
                return True
        return False
