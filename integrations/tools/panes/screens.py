"""Reading panes."""

import time
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from orchestra.errors import NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    WAIT_MS,
    MaxChars,
    Milliseconds,
    Natural,
    Positive,
    PositiveMs,
    Reply,
    tool,
)
from orchestra.integrations.tools.panes.conversations import transcript_view
from orchestra.org.authority import Right
from orchestra.queue import worker_registry
from orchestra.queue.task import State
from orchestra.store.engine import Transaction
from orchestra.workers.panes.client import ScreenRead
from orchestra.workers.panes.control.agent_screen import AgentState, read_state, with_box
from orchestra.workspace.panes import Pane

_DEFAULT_IDLE_MS = 1500
Scrollback = Annotated[int, Field(ge=0, le=10_000)]
Pattern = Annotated[str, Field(min_length=1, max_length=1000, description="Text, or /regex/flags")]


@tool("panes", Right.READ)
def read_pane(
    call: Call,
    pane_id: str | None = None,
    mode: Literal["raw", "screen", "transcript"] = "raw",
    tail: Positive | None = None,
    strip: bool = False,
    since: Natural | None = None,
    wait_for_idle: bool = False,
    settle_ms: PositiveMs = 600,
    timeout_ms: PositiveMs = 30_000,
    messages: Positive = 10,
    scrollback: Scrollback = 0,
    color: bool = False,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Read a pane's output from the byte cursor `since`. Mode "screen" gives what a person would see, with an
    agent's state; "transcript" gives the last `messages` of its conversation."""
    pane, host = call.database.read(call.pane, pane_id, closed_too=True), call.launcher.host
    about: Reply = {"paneId": pane.id}
    if wait_for_idle:
        settled = host.wait(
            pane.id, idle_ms=settle_ms, since=since, timeout_ms=timeout_ms, give_up=call.abandoned.is_set
        ).matched
        about |= {"waited": True, "settled": settled, "timedOut": not settled}
    if mode == "screen":
        screen, is_running = host.look(pane.id, scrollback, color)
        about |= {"status": "running"} if is_running else _status(call, pane)
        return with_screen({**about, "mode": mode}, "output", screen, tail, max_chars)
    about |= _status(call, pane)
    if mode == "transcript":
        return about | transcript_view(call, pane, messages, since, max_chars)
    return views.fit_text(lambda limit: about | _raw(call, pane, since, tail, strip, limit), max_chars)


def _status(call: Call, pane: Pane) -> Reply:
    return views.view(call.launcher.host.processes([pane.id])[pane.id], ("status", "exit_code"))


def _raw(call: Call, pane: Pane, since: int | None, tail: int | None, strip: bool, limit: int) -> Reply:
    raw = call.launcher.host.read_raw(pane.id, since, tail, strip, limit)
    reply = {"stripped": strip, "output": raw.text, "cursor": raw.cursor}
    if since is not None:
        reply |= {"since": since, "truncated": raw.truncated}
    elif raw.truncated:
        reply |= {"truncated": True, "more": "Pass since: 0 for earlier output."}
    return reply | ({"more": "Pass `cursor` as `since` to go on."} if raw.more else {})


def with_screen(reply: Reply, field: str, screen: ScreenRead, tail: int | None, max_chars: int) -> Reply:
    """Add the screen's text as `field`, keeping its end if it does not all fit."""
    text = "\n".join(screen.text.split("\n")[-tail:]) if tail else screen.text
    agent, screen = _interpret(screen)
    facts = {
        **({"agent": views.view(agent)} if agent else {}),
        "cursor": screen.cursor,
        "awaitingInput": screen.awaiting_input,
        "inputLine": screen.input_line and views.view(screen.input_line),
    }

    def shown(limit: int) -> Reply:
        more = {"more": "The top is cut. Pass a larger maxChars."} if limit < len(text) else {}
        return {**reply, field: text[-limit:], **facts, **more}

    return views.fit_text(shown, max_chars)


@lru_cache(maxsize=16)
def _interpret(screen: ScreenRead) -> tuple[AgentState | None, ScreenRead]:
    """Cached, because a caller that polls a pane mostly finds the screen unchanged."""
    return read_state(screen), with_box(screen)


@tool("panes", Right.READ)
def wait_for_pane(
    call: Call,
    pane_id: str,
    for_text: Pattern | None = None,
    idle_ms: PositiveMs | None = None,
    since: Annotated[Natural | None, Field(description="Count only output after this cursor")] = None,
    timeout_ms: Milliseconds = WAIT_MS,
) -> Reply:
    """Wait until a pane shows a text, is quiet for idleMs, or exits. Returns its screen."""
    pane, host, began = (
        call.database.read(call.pane, pane_id, closed_too=True),
        call.launcher.host,
        time.monotonic(),
    )
    regex = for_text and _as_regex(for_text)
    waited = host.wait(
        pane.id,
        text=None if regex else for_text,
        regex=regex,
        idle_ms=idle_ms or (None if for_text else _DEFAULT_IDLE_MS),
        since=since,
        timeout_ms=timeout_ms,
        give_up=call.abandoned.is_set,
    )
    reply = {"paneId": pane.id, **views.view(waited), "elapsedMs": round((time.monotonic() - began) * 1000)}
    return with_screen(reply, "screen", host.read_screen(pane.id), None, REPLY_CHARACTERS)


@tool("panes", Right.READ)
def search_panes(
    call: Call,
    query: Pattern,
    pane_ids: list[str] | None = None,
    scrollback: Scrollback = 2000,
    max_chars: MaxChars = REPLY_CHARACTERS,
) -> Reply:
    """Find lines in the screens and scrollback of your panes. Plain text matches in any case."""
    panes = call.database.read(
        lambda tx: (
            [call.pane(tx, name) for name in pane_ids] if pane_ids else call.chart(tx).visible(call.caller)
        )
    )
    regex, labels = _as_regex(query), {pane.id: pane.label for pane in panes}
    hits = call.launcher.host.search(
        labels,
        regex or query,
        regex=bool(regex),
        ignore_case=not regex,
        scrollback=scrollback,
        limit=max_chars // 50,
    )
    shown = views.fitting(({**views.view(hit), "label": labels[hit.pane_id]} for hit in hits), max_chars)
    return {"matches": shown, **({"more": "Narrow the query or paneIds."} if len(shown) < len(hits) else {})}


@tool(None, Right.READ)
def find_pane(call: Call, name: str) -> Reply:
    """The pane with this id or label, or else the one whose worker has this task."""

    def find(tx: Transaction) -> Pane:
        try:
            return call.pane(tx, name or "?", closed_too=True)
        except NotFound as no_pane:
            try:
                task = call.task(tx, name or "?")
            except NotFound:
                raise no_pane from None
        slot = task.claimed_by if task.state == State.CLAIMED else None
        if pane_id := views.pane_running(worker_registry.entries(tx), task.queue, slot):
            return call.pane(tx, pane_id)
        raise NotFound(f"Task {task.name} is not running in a pane. Try `orchestra logs {task.id8} -f`.")

    return {"paneId": call.database.read(find).id}


def _as_regex(text: str) -> str | None:
    body, _, flags = text[1:].rpartition("/")
    if not (text.startswith("/") and body and set(flags) <= set("gimsu")):
        return None
    kept = "".join(sorted(set(flags) & set("ims")))
    return f"(?{kept}){body}" if kept else body
