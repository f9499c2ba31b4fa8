"""Opening, listing, reading and closing panes."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import Field

from orchestra import compat
from orchestra.errors import Forbidden, InvalidInput
from orchestra.integrations.tools import views
from orchestra.integrations.tools.call import Call
from orchestra.integrations.tools.definition import (
    REPLY_CHARACTERS,
    MaxChars,
    Natural,
    Positive,
    PositiveMs,
    Reply,
    RequestId,
    tool,
)
from orchestra.org import requests
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.version import __version__
from orchestra.workers.daemon import PANE_HOST, SERVER
from orchestra.workers.launch import NewPane, Opening
from orchestra.workspace import panes, tabs
from orchestra.workspace.panes import LONGEST_LABEL, Pane

Label = Annotated[str, Field(max_length=LONGEST_LABEL)]


def visible_panes(call: Call, tx: Transaction) -> list[Pane]:
    return [
        pane
        for pane in panes.open_panes(tx, call.launcher.site)
        if call.caller.authority.reaches_pane(pane.id)
    ]


def find_pane(call: Call, name: str | None) -> Pane:
    """By id or unique label, or the caller's own."""
    wanted = name or call.caller.pane_id
    if wanted is None:
        raise InvalidInput(f"{call.tool} needs a paneId: this caller is not in a pane.")

    def find(tx: Transaction) -> Pane:
        return panes.get(tx, call.launcher.site, wanted) or panes.by_label(visible_panes(call, tx), wanted)

    pane = call.database.read(find)
    if not call.caller.authority.reaches_pane(pane.id):
        raise Forbidden(f"The pane {wanted} is outside your token's scope. Ask who gave it to you.")
    return pane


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
    """Open a terminal pane. `command` alone runs in a shell, with `args` directly; without one, a shell."""
    new = NewPane(command, args or (), label, None, color, cwd, shell, env or {}, meta or {})
    return open_panes(
        call, [new], window_id, tab_id, request_id, lambda opening: {"paneId": opening.panes[0].id}
    )


@tool("panes", Right.READ)
def list_panes(call: Call, after: Natural = 0, max_chars: MaxChars = REPLY_CHARACTERS) -> Reply:
    """The panes that you can reach, with their status, activity and place."""
    found, known_tabs = call.database.read(
        lambda tx: (visible_panes(call, tx), tabs.all_tabs(tx, call.launcher.site))
    )
    tab_of = {tab.id: tab for tab in known_tabs}
    processes = call.launcher.host.processes(pane.id for pane in found)
    working = {pane.tab_id for pane in found if processes[pane.id].activity == "busy"}

    def show(pane: Pane) -> Reply:
        tab = tab_of[pane.tab_id]
        return {
            "paneId": pane.id,
            **views.view(pane, ("label", "subtitle", "command", "args", "cwd", "shell", "color")),
            **views.view(processes[pane.id], ("status", "activity", "exit_code", "pid")),
            **({"meta": pane.meta} if pane.meta else {}),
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


@tool("panes", Right.READ)
def read_pane(
    call: Call,
    pane_id: str | None = None,
    mode: Literal["raw", "screen"] = "raw",
    tail: Positive | None = None,
    strip: bool = False,
    since: Natural | None = None,
    wait_for_idle: bool = False,
    settle_ms: PositiveMs = 600,
    timeout_ms: PositiveMs = 30_000,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """A pane's output from the byte cursor `since`, or with mode "screen" what a person would see."""
    pane, host = find_pane(call, pane_id), call.launcher.host
    waited: Reply = {}
    if wait_for_idle:
        began = time.monotonic()
        settled = host.wait(pane.id, idle_ms=settle_ms, since=since, timeout_ms=timeout_ms).matched
        waited = {"waited": True, "waitedMs": round((time.monotonic() - began) * 1000)}
        waited |= {"settled": settled, "timedOut": not settled}
    about = {
        "paneId": pane.id,
        **views.view(host.processes([pane.id])[pane.id], ("status", "exit_code")),
        **waited,
    }

    def read_raw(limit: int) -> Reply:
        raw = host.read_raw(pane.id, since, tail, strip, limit)
        paging = {} if since is None else {"since": since}
        if since is not None or raw.truncated:
            paging["truncated"] = raw.truncated
        hint = "Pass `cursor` as `since` to go on." if raw.more else "Pass since: 0 for earlier output."
        more = {"more": hint} if raw.more or (raw.truncated and since is None) else {}
        return {**about, "stripped": strip, "output": raw.text, "cursor": raw.cursor, **paging, **more}

    if mode == "raw":
        return views.fit_text(read_raw, max_chars)
    screen = host.read_screen(pane.id)
    text = "\n".join(screen.text.split("\n")[-tail:]) if tail else screen.text
    facts = {
        "awaitingInput": screen.awaiting_input,
        "inputLine": screen.input_line and views.view(screen.input_line),
    }
    return views.fit_text(
        lambda limit: {**about, "mode": mode, "output": text[-limit:], "cursor": screen.cursor, **facts},
        max_chars,
    )


@tool("panes", Right.WRITE, destructive=True)
def close_pane(call: Call, pane_id: str) -> Reply:
    """End a pane's processes and remove it. A worker in it saves its work first."""
    pane = find_pane(call, pane_id)
    call.launcher.close([pane])
    return {"paneId": pane.id, "action": "closePane"}


@tool("panes", Right.READ)
def control_status(call: Call) -> Reply:
    """Whether Orchestra is reachable, and whether you may type into panes."""
    home = call.services.orchestra.home
    found, known_tabs = call.database.read(
        lambda tx: (visible_panes(call, tx), tabs.all_tabs(tx, call.launcher.site))
    )
    allowlist = compat.read(call.env, "ORCHESTRA_INPUT_ALLOWLIST")
    return {
        "available": True,
        "port": None,
        "pid": os.getpid() if call.services.is_server else SERVER.pid(home),
        "hostPid": PANE_HOST.pid(home),
        "version": __version__,
        "appAllowsInput": False,
        "windows": len({tab.window_id for tab in known_tabs}),
        "panes": len(found),
        "inputGate": {
            "optIn": (compat.read(call.env, "ORCHESTRA_ALLOW_INPUT") or "").lower() in ("1", "true", "yes"),
            "allowlist": allowlist and [name.strip() for name in allowlist.split(",") if name.strip()],
        },
    }
