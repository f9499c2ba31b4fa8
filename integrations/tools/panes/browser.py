"""Browser surfaces."""

import shutil
from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import Field

from orchestra.errors import Forbidden, InvalidInput, OrchestraError
from orchestra.integrations.browser import link
from orchestra.integrations.browser.origins import check_url
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import REPLY_CHARACTERS, MaxChars, Reply, RequestId, tool
from orchestra.integrations.tools.panes.lifecycle import open_panes
from orchestra.org.authority import Right
from orchestra.workers.panes.control.launch import NewPane
from orchestra.workers.process.daemon import python_module

Action = Literal["open", "goto", "snapshot", "click", "type", "eval", "wait", "url"]

_MODULE = "orchestra.integrations.browser"
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_NEEDS = {"goto": "url", "click": "selector", "type": "selector", "eval": "script"}


@tool("browser", Right.SPAWN, destructive=True)
def browser_surface(
    call: Call,
    action: Action,
    pane_id: Annotated[str | None, Field(description="From `open`. close_pane ends it")] = None,
    url: str | None = None,
    selector: Annotated[str | None, Field(description="CSS, or text=...")] = None,
    text: str | None = None,
    script: str | None = None,
    timeout_ms: Annotated[int, Field(gt=0, le=120_000)] = 20_000,
    request_id: RequestId = None,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Drive a Chromium page that is shown as a pane. `snapshot` gives its accessibility tree."""
    settings = call.settings.browser
    if not settings.enabled:
        raise Forbidden(
            "Browser surfaces are off. A person runs `orchestra config set browser.enabled true`."
        )
    order = link.Order(action, timeout_ms, url, selector, text, script)
    if action in _NEEDS and not getattr(order, _NEEDS[action]):
        raise InvalidInput(f"The action {action!r} needs `{_NEEDS[action]}`.")
    if url:
        check_url(url, settings.origins)
    surface = _open(call, request_id) if action == "open" else _find(call, pane_id)

    def why_gone() -> str | None:
        has_exited = call.launcher.host.processes([surface])[surface].status == "exited"
        return f"It said: {call.launcher.host.read_screen(surface).text[-600:]}" if has_exited else None

    try:
        reply = {"paneId": surface, **link.ask(call.home, surface, order, why_gone)}
    except OrchestraError:
        if action == "open":
            call.launcher.close([call.database.read(call.pane, surface)])
        raise
    return _fitted(reply, max_chars)


def _open(call: Call, request_id: str | None) -> str:
    if find_spec("playwright") is None:
        raise OrchestraError("Browser surfaces need Playwright. Install Orchestra with the extra `browser`.")
    chosen = call.settings.browser.executable
    found = (shutil.which(name, path=call.env.get("PATH")) for name in ([chosen] if chosen else _PROGRAMS))
    if (chromium := next(filter(None, found), None)) is None:
        raise OrchestraError("No Chromium was found. Install it, or set browser.executable to its path.")
    python, *arguments = python_module(_MODULE)
    new = NewPane(python, [*arguments, chromium], label="browser", meta={"role": "browser"})
    return str(
        open_panes(call, [new], None, None, request_id, lambda opening: {"id": opening.panes[0].id})["id"]
    )


def _find(call: Call, pane_id: str | None) -> str:
    """The one named, or the caller's only one."""
    mine = call.database.read(
        lambda tx: (
            [call.pane_to_change(tx, pane_id)]
            if pane_id
            else [pane for pane in call.chart(tx).visible(call.caller) if pane.parent == call.caller.subject]
        )
    )
    surfaces = [pane for pane in mine if _MODULE in (pane.args or ())]
    if len(surfaces) != 1:
        raise InvalidInput("Give the paneId of a browser surface, which the action `open` returns.")
    return call.database.read(call.pane_to_change, surfaces[0].id).id


def _fitted(reply: Reply, max_chars: int) -> Reply:
    field = "snapshot" if "snapshot" in reply else "result"
    if field not in reply or views.size(reply) <= max_chars - 20:
        return reply
    whole = reply[field] if isinstance(reply[field], str) else views.as_json(reply[field])
    more = "Cut to fit. Narrow the selector or script, or pass a larger maxChars."
    return views.fit_text(lambda limit: {**reply, field: whole[:limit], "more": more}, max_chars)
