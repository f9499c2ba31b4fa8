"""Opening, listing, naming and closing panes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    MaxChars,
    Natural,
    Reply,
    RequestId,
    tool,
)
from orchestra.org import requests
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.workers.panes.control.launch import NewPane, Opening
from orchestra.workers.panes.display import desktop_env
from orchestra.workspace import holds, panes, projects, tabs
from orchestra.workspace.panes import LONGEST_LABEL, Pane
from orchestra.workspace.places import Places
from orchestra.workspace.projects import Project
from orchestra.workspace.spec import WITHOUT_NUL

Label = Annotated[str, Field(max_length=LONGEST_LABEL), WITHOUT_NUL]


def store_and_start(
    call: Call, request_id: str | None, store: Callable[[Transaction], tuple[list[Opening], Reply]]
) -> Reply:
    """Store panes and start them, all or none. A repeated request returns its first reply."""
    openings: list[Opening] = []

    def create(tx: Transaction) -> Reply:
        openings[:], reply = store(tx)
        return reply

    if call.caller.effective.has(Right.INPUT):
        # A pane cannot tell where the person sits, and may want to show them something.
        desktop_env.remember(call.home, call.env)
    with call.launcher.exclusively():
        answer = call.once(request_id, create)
        try:
            if openings:
                call.launcher.start(*openings)
        except Exception:
            call.database.write(requests.forget, call.caller.subject, request_id or "")
            raise
    return answer


def find_project(call: Call, name: str | None) -> Project | None:
    return None if name is None else call.database.read(projects.find, call.services.site, name)


def in_project(new: NewPane, project: Project | None) -> NewPane:
    """A project supplies the directory and the colour, unless they are given."""
    return replace(new, cwd=new.cwd or project.path, color=new.color or project.color) if project else new


def open_panes(
    call: Call,
    wanted: Sequence[NewPane],
    window_id: int | None,
    tab_id: str | None,
    request_id: str | None,
    reply: Callable[[Opening], Reply],
    project: Project | None = None,
    project_tab: bool = False,
) -> Reply:
    """Open panes in one tab."""
    if project_tab and (project is None or tab_id is not None):
        raise InvalidInput("projectTab needs a project, and cannot go with a tabId.")

    def store(tx: Transaction) -> tuple[list[Opening], Reply]:
        places = Places(tx, call.services.site, call.caller)
        if project and project_tab:
            tab = places.of_project(project, window_id)
        else:
            tab = places.for_panes(window_id, tab_id)
        if project:
            projects.change(tx, project, last_opened_at=tx.now())
        opening = call.launcher.store_in(tx, call.opener, [in_project(new, project) for new in wanted], tab)
        return [opening], {**reply(opening), "windowId": tab.window_id, "tabId": tab.id, "ready": True}

    return store_and_start(call, request_id, store)


@tool("panes", Right.SPAWN)
def open_pane(
    call: Call,
    command: str | None = None,
    args: list[str] | None = None,
    label: Label | None = None,
    cwd: str | None = None,
    shell: str | None = None,
    color: str | None = None,
    meta: dict[str, str] | None = None,
    env: dict[str, str] | None = None,
    window_id: int | None = None,
    tab_id: str | None = None,
    project: str | None = None,
    project_tab: bool = False,
    request_id: RequestId = None,
) -> Reply:
    """Open a terminal pane. `command` alone runs in a shell, with `args` directly. It gets your authority,
    or that of a minted token passed as env.ORCHESTRA_TOKEN."""
    new = NewPane(command, args or (), label, None, color, cwd, shell, env or {}, meta or {})

    def reply(opening: Opening) -> Reply:
        return {"paneId": opening.panes[0].id}

    return open_panes(
        call, [new], window_id, tab_id, request_id, reply, find_project(call, project), project_tab
    )


@tool("panes", Right.READ)
def list_panes(call: Call, after: Natural = 0, max_chars: MaxChars = REPLY_CHARACTERS) -> Reply:
    """List the panes that you can reach, with their status, activity and place."""

    def look(tx: Transaction) -> tuple[list[Pane], dict[str, tabs.Tab], dict[str, holds.Hold]]:
        chart = call.chart(tx)
        return chart.visible(call.caller), chart.tabs, holds.live(tx, "manual")

    found, tab_of, taken = call.database.read(look)
    processes = call.launcher.host.processes(pane.id for pane in found)
    working = {pane.tab_id for pane in found if processes[pane.id].activity == "busy"}

    def show(pane: Pane) -> Reply:
        tab = tab_of[pane.tab_id]
        return {
            "paneId": pane.id,
            **views.view(pane, ("label", "subtitle", "command", "args", "cwd", "shell", "color")),
            **views.view(processes[pane.id], ("status", "activity", "exit_code", "pid")),
            **({"meta": pane.meta} if pane.meta else {}),
            **({"manual": True} if pane.id in taken else {}),
            "windowId": tab.window_id,
            "tabId": tab.id,
            "tabTitle": tab.title,
            "tabColor": tab.color,
            "tabStatus": "working" if tab.id in working else "idle",
            "layout": tab.layout,
            "activeTab": bool(tab.active),
            "outputResource": f"orchestra://pane/{pane.id}/output",
        }

    shown = views.fitting(map(show, found[after:]), max_chars) or [
        show(pane) for pane in found[after : after + 1]
    ]
    reached = after + len(shown)
    return {"panes": shown, **({"more": f"Pass after: {reached} for the rest."} if found[reached:] else {})}


@tool("panes", Right.WRITE, destructive=True)
def close_pane(call: Call, pane_id: str) -> Reply:
    """End a pane's processes and remove it. A worker in it saves its work first."""
    pane = call.database.read(call.pane_to_change, pane_id or "?")
    call.launcher.close([pane])
    return {"paneId": pane.id, "action": "closePane"}


@tool("panes", Right.WRITE)
def rename_pane(call: Call, pane_id: str, label: Label, subtitle: str | None = None) -> Reply:
    """Change a pane's label. An empty subtitle clears the subtitle; leave it out to keep it."""
    if not label.strip():
        raise InvalidInput("A pane's label cannot be blank.")
    limits.check_text("A pane's subtitle", subtitle or "", limits.TITLE_BYTES)

    def rename(tx: Transaction) -> Reply:
        pane = call.pane_to_change(tx, pane_id or "?")
        kept = pane.subtitle if subtitle is None else subtitle or None
        panes.change(tx, pane, label=label, subtitle=kept)
        return {"paneId": pane.id, "label": label, **({"subtitle": kept} if kept else {})}

    return call.database.write(rename)


@tool("panes", Right.WRITE)
def recolor_pane(call: Call, pane_id: str, color: Label) -> Reply:
    """Change the colour of a pane's frame."""

    def recolor(tx: Transaction) -> Reply:
        pane = call.pane_to_change(tx, pane_id or "?")
        panes.change(tx, pane, color=color)
        return {"paneId": pane.id, "color": color}

    return call.database.write(recolor)
