"""Showing a pane in the person's terminal, or as a picture."""

import base64
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from orchestra import config
from orchestra.home import Home
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.org.authority import Right
from orchestra.workers.panes.client import PaneExited
from orchestra.workers.panes.display import desktop_env, showing
from orchestra.workers.panes.display.tmux import CannotShow
from orchestra.workspace.panes import Pane

# What is typed into a view counts as the person's.
_TO_TYPE = (Right.SPAWN, Right.INPUT)


@tool("panes", Right.WRITE)
def show_pane(
    call: Call,
    pane_id: str | None = None,
    focus: Annotated[bool, Field(description="Move the person's focus there")] = False,
    read_only: bool = False,
    where: showing.Where = "auto",
) -> Reply:
    """Show a pane to the person, live: in a split of their tmux, or else a new window of their terminal."""
    for right in () if read_only else _TO_TYPE:
        call.caller.require(right, "show_pane without readOnly")
    pane = call.database.read(call.pane, pane_id)
    if call.launcher.host.processes([pane.id])[pane.id].status == "exited":
        raise PaneExited.of(pane.id)
    shown = showing.show(call.home, pane, environment_of(call), where, read_only=read_only, focus=focus)
    return {"paneId": pane.id, **views.view(shown)}


def environment_of(call: Call) -> Mapping[str, str]:
    """A caller who may only let the person watch chooses neither which `tmux` runs, nor where others show."""
    if is_watch_only(call):
        return {name: value for name, value in call.env.items() if name != "PATH"}
    desktop_env.remember(call.home, call.env)
    return call.env


def is_watch_only(call: Call) -> bool:
    return not all(map(call.caller.effective.has, _TO_TYPE))


def show_unasked(
    home: Home, pane: Pane, env: Mapping[str, str], *, read_only: bool, needs_person: bool = False
) -> Reply:
    """Fields for a reply. Only a pane that needs the person takes their focus, or opens a window."""
    if not config.load(home).terminals.auto_show:
        return {"shown": False}
    try:
        where: showing.Where = "auto" if needs_person else "tmux"
        showing.show(home, pane, env, where, read_only=read_only, focus=needs_person)
    except showing.NoTerminal:
        return {"shown": False}
    except CannotShow as error:
        return {"shown": False, "warning": str(error)}
    return {"shown": True}


@tool("panes", Right.READ)
def screenshot_pane(call: Call, pane_id: str | None = None) -> Reply:
    """Take a PNG of a pane's screen, with its colours. For the text alone, read_pane is cheaper."""
    from orchestra.workers.panes.display import screenshot

    pane = call.database.read(call.pane, pane_id, closed_too=True)
    screen = call.launcher.host.read_screen(pane.id, colour=True)
    shot = screenshot.draw(screen, call.settings.terminals.fonts)
    warning = f"No font here has {shot.missing[:20]}, so boxes stand in. Add one to terminals.fonts."
    return {
        "paneId": pane.id,
        **views.view(screen, ("cols", "rows")),
        **views.view(shot, ("width", "height")),
        **({"warning": warning} if shot.missing else {}),
        "image": {"mimeType": "image/png", "data": base64.b64encode(shot.png).decode()},
    }
