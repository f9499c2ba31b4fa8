"""Opening, listing and closing panes."""

from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from orchestra.integrations.tools import views
from orchestra.integrations.tools.call import Call
from orchestra.integrations.tools.definition import (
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
from orchestra.workers.launch import NewPane, Opening
from orchestra.workspace import holds, tabs
from orchestra.workspace.panes import LONGEST_LABEL, Pane

Label = Annotated[str, Field(max_length=LONGEST_LABEL)]


def open_panes(
    call: Call,
    wanted: Sequence[NewPane],
    window_id: int | None,
    tab_id: str | None,
    request_id: str | None,
    reply: Callable[[Opening], Reply],
) -> Reply:
    """Store the panes and start them, unless this request has been served before."""
    openings: list[Opening] = []

    def store(tx: Transaction) -> Reply:
        openings[:] = [opening := call.launcher.store(tx, call.opener, wanted, window_id, tab_id)]
        return {**reply(opening), "windowId": opening.tab.window_id, "tabId": opening.tab.id, "ready": True}

    with call.launcher.exclusively():
        answer = call.once(request_id, store)
        try:
            for opening in openings:
                call.launcher.start(opening)
        except Exception:
            call.database.write(requests.forget, call.caller.subject, request_id or "")
            raise
    return answer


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
    request_id: RequestId = None,
) -> Reply:
    """Open a terminal pane. `command` alone runs in a shell, with `args` directly. It gets your authority,
    or that of a minted token passed as env.ORCHESTRA_TOKEN."""
    new = NewPane(command, args or (), label, None, color, cwd, shell, env or {}, meta or {})
    return open_panes(
        call, [new], window_id, tab_id, request_id, lambda opening: {"paneId": opening.panes[0].id}
    )


@tool("panes", Right.READ)
def list_panes(call: Call, after: Natural = 0, max_chars: MaxChars = REPLY_CHARACTERS) -> Reply:
    """The panes that you can reach, with their status, activity and place."""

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
