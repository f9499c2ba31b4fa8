"""The socket between the tool and a surface's process: one line of JSON each way, for each action."""

import json
import socket
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from orchestra.errors import DaemonError, from_code
from orchestra.home import Home

START_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Order:
    action: str
    timeout_ms: int
    url: str | None = None
    selector: str | None = None
    text: str | None = None
    script: str | None = None


def address(home: Home, pane_id: str) -> str:
    return home.socket_path(f"{pane_id}.sock")


def ask(home: Home, pane_id: str, order: Order, why_gone: Callable[[], str | None]) -> dict[str, Any]:
    """`why_gone` gives a reason once the surface's process has ended, and None while it may be starting."""
    deadline = time.monotonic() + START_SECONDS
    with socket.socket(socket.AF_UNIX) as connection:
        while connection.connect_ex(address(home, pane_id)):
            if (reason := why_gone()) or time.monotonic() > deadline:
                raise DaemonError(f"The browser in {pane_id} is not running. {reason or 'It did not start.'}")
            time.sleep(0.05)
        connection.settimeout(order.timeout_ms / 1000 + START_SECONDS / 4)
        try:
            connection.sendall(json.dumps(asdict(order)).encode() + b"\n")
            with connection.makefile("rb") as lines:
                reply = dict(json.loads(lines.readline()))
        except (OSError, ValueError) as error:
            raise DaemonError(f"The browser in {pane_id} did not answer. Try restart_pane.") from error
    if "code" in reply:
        raise from_code(reply["code"], reply["error"])
    return reply
