"""Typing into panes, and saying who may."""

import os
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from orchestra import limits
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import REPLY_CHARACTERS, Positive, PositiveMs, Reply, tool
from orchestra.integrations.tools.panes.screens import with_screen
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.version import __version__
from orchestra.workers.panes.control.keyboard import Keyboard, Refused
from orchestra.workers.process.daemon import PANE_HOST, SERVER
from orchestra.workspace import holds
from orchestra.workspace.gates import InputGate, InputRequest, refusals

Confirm = Annotated[bool, Field(description="Must be true")]
Owner = Annotated[str | None, Field(description="If you locked the pane")]
_UNTIL_HANDED_BACK_MS = 365 * 86_400_000


def typing(
    call: Call, name: str, confirm: bool, owner: str | None, type_: Callable[[Keyboard], Reply]
) -> Reply:
    pane = call.database.read(call.pane, name or "?")
    try:
        keyboard = Keyboard(
            call.launcher, InputRequest(call.caller, InputGate.of(call.env), confirm, owner), pane
        )
        return {"paneId": pane.id, **type_(keyboard)}
    except Refused as refusal:
        return views.refused(refusal)


@tool("panes", Right.INPUT, destructive=True)
def send_input(
    call: Call,
    pane_id: str,
    data: str,
    submit: bool = False,
    submit_delay_ms: Annotated[int, Field(ge=0, le=60_000)] = 40,
    paste: Annotated[bool, Field(description="As a bracketed paste")] = False,
    confirm: Confirm = False,
    owner: Owner = None,
) -> Reply:
    """Type text into a pane, and with `submit` press Enter."""

    def type_(keyboard: Keyboard) -> Reply:
        keyboard.write(data, paste=paste, enter_after_ms=submit_delay_ms if submit else None)
        return {"bytes": len(data), "submitted": submit}

    return typing(call, pane_id, confirm, owner, type_)


@tool("panes", Right.INPUT, destructive=True)
def send_keys(
    call: Call, pane_id: str, keys: list[str], confirm: Confirm = False, owner: Owner = None
) -> Reply:
    """Press named keys in a pane: enter, esc, tab, up, f5, ctrl+c, alt+x, shift+left..."""

    def type_(keyboard: Keyboard) -> Reply:
        keyboard.press(keys)
        return {"keys": keys}

    return typing(call, pane_id, confirm, owner, type_)


@tool("panes", Right.INPUT, destructive=True)
def prompt_pane(
    call: Call,
    pane_id: str,
    text: str,
    confirm: Confirm = False,
    owner: Owner = None,
    settle_ms: PositiveMs = 600,
    timeout_ms: PositiveMs = 30_000,
    tail: Positive | None = None,
) -> Reply:
    """Submit a line to a pane, wait until its reply has settled, and return the screen."""

    def type_(keyboard: Keyboard) -> Reply:
        done = keyboard.prompt(text, settle_ms, timeout_ms, call.abandoned)
        reply = {"settled": done.settled, "timedOut": not done.settled}
        recovered = {"recovered": True} if done.recovered else {}
        return with_screen(reply | recovered, "reply", done.screen, tail, REPLY_CHARACTERS - 100)

    return typing(call, pane_id, confirm, owner, type_)


@tool("panes", Right.WRITE)
def lock_pane(call: Call, pane_id: str, owner: str, ttl_ms: PositiveMs = 30_000) -> Reply:
    """Keep other callers from typing into a pane. Locking again renews it."""
    limits.check_name("The owner", owner)
    held = call.database.write(
        lambda tx: holds.take(
            tx, call.pane_to_change(tx, pane_id or "?").id, "lock", call.caller, owner, ttl_ms
        )
    )
    reply = views.view(held, ("owner", "expires_at"))
    return reply if held.admits(call.caller, owner) else {"ok": False, **reply, "error": "held"}


@tool("panes", Right.WRITE)
def unlock_pane(call: Call, pane_id: str, owner: str) -> Reply:
    """Give up your lock on a pane."""
    held = call.database.write(
        lambda tx: holds.drop(tx, call.pane(tx, pane_id or "?").id, "lock", call.caller, owner)
    )
    return {"ok": False, "error": f"The lock is held by another caller, as {held.owner!r}."} if held else {}


@tool(None, Right.INPUT)
def set_manual(call: Call, pane_id: str, manual: bool, ttl_ms: PositiveMs = _UNTIL_HANDED_BACK_MS) -> Reply:
    """Take a pane over, so that agents can only read it, or hand it back."""
    call.caller.require_person("Taking a pane over")

    def change(tx: Transaction) -> Reply:
        pane = call.pane(tx, pane_id)
        holds.set_manual(tx, pane.id, call.caller, ttl_ms if manual else None)
        return {"paneId": pane.id, "manual": manual}

    return call.database.write(change)


@tool("panes", Right.READ)
def control_status(call: Call, pane_id: str | None = None) -> Reply:
    """Check that Orchestra is reachable, and list every reason why you cannot type into a given pane, or into
    any."""
    control, gate = call.settings.control, InputGate.of(call.env)

    def look(tx: Transaction) -> Reply:
        chart = call.chart(tx)
        visible = chart.visible(call.caller)
        reasons = refusals(
            tx,
            InputRequest(call.caller, gate, True),
            call.pane(tx, pane_id) if pane_id else None,
            control.input,
        )
        if not call.caller.effective.has(Right.INPUT):
            reasons.append(
                "Your token lacks the 'input' right, the client is --read-only, or control.writes is off."
            )
        windows = {chart.tabs[pane.tab_id].window_id for pane in visible}
        return {"windows": len(windows), "panes": len(visible), "inputRefusals": reasons}

    return {
        "available": True,
        "port": call.services.http_port,
        "pid": os.getpid() if call.services.is_server else SERVER.pid(call.home),
        "hostPid": PANE_HOST.pid(call.home),
        "version": __version__,
        "appAllowsInput": control.input,
        "inputGate": {"optIn": gate.opt_in, "allowlist": gate.allowlist},
        "rights": [right for right in Right if call.caller.effective.has(right)],
        "expose": control.expose,
        **call.database.read(look),
    }
