"""Tabs, and how panes are arranged in them."""

from dataclasses import replace
from typing import Annotated

from pydantic import StringConstraints

from orchestra.errors import Conflict, InvalidInput
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, RequestId, tool
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workers.panes.client import PaneProcess
from orchestra.workspace import holds, layouts, projects, tabs, windows
from orchestra.workspace.layouts import Layout
from orchestra.workspace.panes import Pane
from orchestra.workspace.places import Places
from orchestra.workspace.spec import WITHOUT_NUL, HexColor, Part
from orchestra.workspace.tabs import Tab
from orchestra.workspace.windows import Window

Title = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=tabs.LONGEST_TITLE), WITHOUT_NUL
]


class NewTab(Part):
    title: Title | None = None
    color: HexColor | None = None


def _places(call: Call, tx: Transaction) -> Places:
    return Places(tx, call.services.site, call.caller)


def _change(call: Call, tab_id: str | None, **values: str | None) -> Reply:
    def change(tx: Transaction) -> Reply:
        tab = _places(call, tx).tab(tab_id)
        tabs.change(tx, tab, **values)
        return {"tabId": tab.id, **values}

    return call.database.write(change)


@tool("workspace", Right.READ)
def list_layouts(call: Call) -> Reply:
    """List the layouts that a tab can have."""
    known = layouts.LAYOUTS.items()
    return {"layouts": [{"id": name, "label": label, "description": text} for name, (label, text) in known]}


@tool("workspace", Right.WRITE)
def set_layout(call: Call, layout: Layout, tab_id: str | None = None) -> Reply:
    """Set a tab's layout. The default is the first window's active tab."""
    return _change(call, tab_id, layout=layout)


@tool("workspace", Right.WRITE)
def rename_tab(call: Call, tab_id: str, title: Title) -> Reply:
    """Change a tab's title."""
    return _change(call, tab_id, title=title)


@tool("workspace", Right.WRITE)
def recolor_tab(call: Call, tab_id: str, color: HexColor | None) -> Reply:
    """Give a tab a colour, #rgb or #rrggbb. null clears it."""
    return _change(call, tab_id, color=color)


@tool("workspace", Right.WRITE, destructive=True)
def close_tab(call: Call, tab_id: str) -> Reply:
    """Close a tab and every pane in it. Workers save their work first."""

    def members(tx: Transaction) -> list[Pane]:
        places = _places(call, tx)
        return [call.pane_to_change(tx, pane.id) for pane in places.members(places.tab(tab_id))]

    closing = call.database.write(members)
    call.launcher.close(closing)
    return {"tabId": tab_id, "paneIds": [pane.id for pane in closing]}


@tool("panes", Right.WRITE)
def focus_pane(call: Call, pane_id: str) -> Reply:
    """Focus a pane, and make its tab the active one."""

    def focus(tx: Transaction) -> Reply:
        tabs.lock(tx, call.services.site)
        pane = call.pane_to_change(tx, pane_id or "?")
        tab = call.chart(tx).tabs[pane.tab_id]
        # Another pane's zoom would hide it.
        zoomed = pane.id if tab.arrangement.zoomed == pane.id else None
        tabs.arrange(tx, tab, replace(tab.arrangement, focused=pane.id, zoomed=zoomed))
        tabs.activate(tx, tab)
        return {"paneId": pane.id, "action": "focusPane"}

    return call.database.write(focus)


@tool("panes", Right.WRITE)
def move_pane(
    call: Call,
    pane_id: str,
    tab_id: str | None = None,
    new_tab: NewTab | None = None,
    project: str | None = None,
    window_id: int | None = None,
    request_id: RequestId = None,
) -> Reply:
    """Move a pane, still running, to one of: a tab, a new tab, or a project's tab."""
    if sum(given is not None for given in (tab_id, new_tab, project)) != 1:
        raise InvalidInput("move_pane needs exactly one of tabId, newTab and project.")
    site = call.services.site

    def move(tx: Transaction) -> Reply:
        places, chart = _places(call, tx), call.chart(tx)
        pane = call.pane_to_change(tx, pane_id or "?")
        own_window = chart.place(pane).window_id
        window = own_window if window_id is None else window_id
        if new_tab:
            target = tabs.add(tx, site, places.window(window), new_tab.title or pane.label, new_tab.color)
        elif project is not None:
            target = places.of_project(projects.find(tx, site, project), window)
        else:
            target = chart.tabs[pane.tab_id] if tab_id == pane.tab_id else places.for_panes(window_id, tab_id)
        in_window = [one for one in chart.open_panes if chart.tabs[one.tab_id].window_id == own_window]
        if target.id != pane.tab_id and len(in_window) == 1:
            raise Conflict(f"{pane.id} is the only pane of window {own_window}. Open another there first.")
        places.move(pane, target)
        return {"paneId": pane.id, "tabId": target.id, "windowId": target.window_id}

    return call.once(request_id, move)


@tool(None, Right.READ)
def get_workspace(call: Call) -> Reply:
    """The windows, tabs and panes that you can reach, with each pane's rectangle in its tab."""

    def look(tx: Transaction) -> tuple[list[Window], dict[str, Tab], list[Pane], set[str]]:
        chart = call.chart(tx)
        visible = chart.visible(call.caller)
        window_ids = sorted({chart.tabs[pane.tab_id].window_id for pane in visible})
        found = [windows.get(tx, call.services.site, window_id) for window_id in window_ids]
        return found, chart.tabs, visible, set(holds.live(tx, "manual"))

    open_windows, open_tabs, visible, taken = call.database.read(look)
    processes = call.launcher.host.processes(pane.id for pane in visible)

    def show(window: Window) -> Reply:
        shown = [
            _tab_view(tab, members, processes, taken)
            for tab in open_tabs.values()
            if tab.window_id == window.id and (members := [pane for pane in visible if pane.tab_id == tab.id])
        ]
        active = min(shown, key=lambda tab: not tab["active"])["tabId"]
        look = {"title": window.title, "bounds": window.bounds}
        return {"windowId": window.id, **look, "activeTabId": active, "tabs": shown}

    return {"windows": list(map(show, open_windows))}


def _tab_view(tab: Tab, members: list[Pane], processes: dict[str, PaneProcess], taken: set[str]) -> Reply:
    """Laid out among the panes that the caller sees, so that the others leave no trace."""
    ids = [pane.id for pane in members]
    rectangles = layouts.rectangles(tab.layout, ids, tab.arrangement)

    def show(pane: Pane) -> Reply:
        rectangle = rectangles.get(pane.id)
        return {
            "paneId": pane.id,
            **views.view(pane, ("label", "subtitle", "color", "command", "args", "cwd", "font_size", "meta")),
            **views.view(processes[pane.id], ("status", "activity", "exit_code", "pid", "cols", "rows")),
            "manual": pane.id in taken,
            "rect": rectangle and {side: round(value, 6) for side, value in rectangle._asdict().items()},
        }

    return {
        "tabId": tab.id,
        "title": tab.title,
        "color": tab.color,
        "active": bool(tab.active),
        "status": "working" if any(processes[one].activity == "busy" for one in ids) else "idle",
        "layout": tab.layout,
        "effectiveLayout": layouts.resolve(tab.layout, len(ids)),
        "focusedPaneId": layouts.focused(ids, tab.arrangement),
        "zoomedPaneId": tab.arrangement.zoomed if tab.arrangement.zoomed in ids else None,
        "panes": list(map(show, members)),
    }
