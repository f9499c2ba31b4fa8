"""A person at a pane's keyboard. Their first key takes the pane over, and agents can then only read it."""

import re
import time

from orchestra.org.authority import Caller
from orchestra.store.engine import Transaction
from orchestra.workers.panes.control.launch import Launcher
from orchestra.workspace import holds
from orchestra.workspace.panes import Pane

# It lapses by itself, so that a viewer which is killed, or left open, does not shut agents out for ever.
LASTS_SECONDS = 60
# A viewer's terminal answers the program's queries. The host has done so already, and nobody typed them.
_REPORT = re.compile(
    rb"\x1b(\[[?>]?[\d;]*(c|n|t|\$y)|\[\??\d+;\d+R|\[\?\d+u|\[[IO]|[\]P][^\x07\x1b]*(\x07|\x1b\\))"
)


class Takeover:
    """This skips the checks on agents' typing, so the caller must be a person."""

    def __init__(self, launcher: Launcher, caller: Caller, pane: Pane) -> None:
        caller.require_person("Typing into a pane by hand")
        self._launcher = launcher
        self._caller = caller
        self._pane = pane
        self._renew_at = 0.0
        self._is_ours = False

    def type(self, data: bytes) -> None:
        if keys := _REPORT.sub(b"", data):
            if time.monotonic() >= self._renew_at:
                self._is_ours = self._launcher.database.write(self._hold_for, LASTS_SECONDS * 1000)
                self._renew_at = time.monotonic() + LASTS_SECONDS / 10
            self._launcher.host.write(self._pane.id, keys)

    def hand_back(self) -> None:
        if self._is_ours:
            self._launcher.database.write(self._hold_for, None)
        self._is_ours, self._renew_at = False, 0.0

    def _hold_for(self, tx: Transaction, ttl_ms: int | None) -> bool:
        """False if the person took the pane for longer, which neither typing nor leaving cuts short."""
        held = holds.live(tx, "manual").get(self._pane.id)
        if held and held.expires_at > tx.now() / 1000 + LASTS_SECONDS:
            return False
        holds.set_manual(tx, self._pane.id, self._caller, ttl_ms)
        return True
