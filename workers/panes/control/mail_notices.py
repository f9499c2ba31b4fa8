"""Telling an agent in a pane that it has mail. The line never holds the mail itself."""

import contextlib

from orchestra import config
from orchestra.org import inbox
from orchestra.org.authority import Caller
from orchestra.store.engine import Transaction
from orchestra.workers.panes.client import PaneExited
from orchestra.workers.panes.control.agent_screen import with_box
from orchestra.workers.panes.control.keyboard import Keyboard, Refused
from orchestra.workers.panes.control.launch import Launcher
from orchestra.workspace import panes
from orchestra.workspace.gates import InputGate, InputRequest
from orchestra.workspace.panes import Pane

# In seconds: the wait for more mail, the gap between notices, and the age at which mail gets no notice.
GATHER, INTERVAL, GIVE_UP = 3, 60, 1800
QUIET_MS = 2000

_ROLES = ("goals-orch", "spec")
# It obeys `control.input`, locks and manual mode like any caller, but has no MCP client to opt in.
_SYSTEM_TYPIST = InputRequest(Caller(inbox.SYSTEM), InputGate(opt_in=True), confirmed=True)


def notify_all(launcher: Launcher) -> None:
    control = config.load(launcher.home).control
    if control.nudges and control.input:
        for pane, mail in launcher.database.read(_due, launcher.site):
            # It is tried again on the next round.
            with contextlib.suppress(Refused, PaneExited):
                _type_notice(launcher, pane, mail)


def _wants_notices(pane: Pane) -> bool:
    switch = pane.meta.get("hp.nudge", "").lower()
    return switch in ("on", "1", "true") or (
        pane.meta.get("role") in _ROLES and switch not in ("off", "0", "false")
    )


def _due(tx: Transaction, site: str) -> list[tuple[Pane, inbox.Unannounced]]:
    now, due = tx.now() / 1000, []
    for pane in filter(_wants_notices, panes.open_panes(tx, site)):
        mail = inbox.unannounced(tx, pane.subject)
        is_due = mail and mail.first_at + GATHER <= now < mail.last_at + GIVE_UP
        if mail and is_due and inbox.last_nudge(tx, pane.subject) + INTERVAL <= now:
            due.append((pane, mail))
    return due


def _type_notice(launcher: Launcher, pane: Pane, mail: inbox.Unannounced) -> None:
    keyboard = Keyboard(launcher, _SYSTEM_TYPIST, pane)
    process = launcher.host.processes([pane.id])[pane.id]
    if process.status != "running" or process.quiet_ms < QUIET_MS:
        return
    screen = with_box(launcher.host.read_screen(pane.id))
    # Without an input box, a question on the last line may be one that any text would answer.
    is_free = screen.input_line.kind != "typed" if screen.input_line else not screen.awaiting_input
    if is_free and not screen.dialog:
        keyboard.submit(
            f"[orchestra] Unread messages: {mail.count}. Call read_messages with after={mail.first_seq - 1}."
        )
        launcher.database.write(inbox.mark_nudged, pane.subject, mail.last_seq)
