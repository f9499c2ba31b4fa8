"""Running `notify.command`. An alert reaches it as variables and as JSON on stdin, never as arguments."""

import contextlib
import json
import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from orchestra import events
from orchestra.errors import OrchestraError
from orchestra.home import Home
from orchestra.org import alerts
from orchestra.org.alerts import Alert
from orchestra.store.database import Database
from orchestra.workers.environment import inherited
from orchestra.workspace.panes import site_of

if TYPE_CHECKING:
    from orchestra.config.notify import Notify

log = logging.getLogger("orchestra.notify")

_LOOK_SECONDS = 1.0
_LONGEST_VARIABLE = 4000
_OUTPUT_BYTES = 1000


def is_due(database: Database, home: Home) -> bool:
    """While the command is off, no place in the log is kept, so switching it on replays nothing."""
    if _settings(home):
        return database.read(alerts.are_due, _reader(home))
    if database.read(events.position, _reader(home)):
        database.write(alerts.forget, _reader(home))
    return False


def send_due(database: Database, home: Home) -> None:
    """Any number of processes may call this: each alert is taken by one, before its command starts."""
    while is_due(database, home) and (settings := _settings(home)):
        switched_on = home.settings_file.stat().st_mtime
        for alert in database.write(alerts.take, _reader(home), switched_on):
            if problem := _send(home, settings, alert):
                log.warning("notify.command %s", problem)
                database.write(events.log, "notify-failed", detail=f"{alert.kind}: {problem}")


@contextlib.contextmanager
def notifying(database: Database, home: Home) -> Iterator[None]:
    """Send alerts while the block runs, and its last ones when it ends. For work without a server."""
    ended = threading.Event()

    def watch() -> None:
        last_error, is_last = "", False
        while not is_last:
            is_last = ended.wait(_LOOK_SECONDS)
            try:
                send_due(database, home)
            except (OrchestraError, OSError) as error:
                if str(error) != last_error:
                    log.warning("Cannot notify: %s", error)
                last_error = str(error)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _reader(home: Home) -> str:
    """Homes that share a database each have their own settings, and so their own place in the log."""
    return f"notify:{site_of(home)}"


def _settings(home: Home) -> "Notify | None":
    if not home.settings_file.exists():
        return None  # And a worker is spared importing pydantic.
    from orchestra import config

    settings = config.load(home).notify
    return settings if settings.command else None


def _send(home: Home, settings: "Notify", alert: Alert) -> str | None:
    """Returns what went wrong."""
    from orchestra.workers.checks.endings import describe
    from orchestra.workers.runner.guardian import Guardian
    from orchestra.workers.runner.guardian.protocol import NO_LEASE
    from orchestra.workers.runner.options import shell

    event, task = alert.event, alert.task
    facts = {
        "KIND": ("kind", alert.kind),
        "MESSAGE": ("message", alert.message),
        "FIX": ("fix", alert.fix),
        "QUEUE": ("queue", event.queue),
        "GOAL_ID": ("goalId", event.goal_id),
        "TASK_ID": ("taskId", task.id if task else None),
        "TASK_KEY": ("key", task.key if task else None),
    }
    variables = {
        f"ORCHESTRA_EVENT_{name}": (value or "").replace("\0", "")[:_LONGEST_VARIABLE]
        for name, (_, value) in facts.items()
    }
    data = {name: value for name, value in facts.values() if value is not None}
    said = bytearray()

    def keep_end(output: bytes) -> None:
        said[:] = (said + output)[-_OUTPUT_BYTES:]

    with (
        tempfile.NamedTemporaryFile("w", dir=home.folder(), prefix=".alert-") as stdin,
        Guardian() as guardian,
    ):
        print(json.dumps({**data, "seq": event.seq, "at": round(event.at * 1000)}), file=stdin, flush=True)
        guardian.begin(NO_LEASE)
        ending = guardian.run(
            shell(settings.command) if isinstance(settings.command, str) else settings.command,
            cwd=home.path,
            env=inherited(os.environ, home) | variables,
            output=keep_end,
            timeout=settings.timeout,
            stdin=Path(stdin.name),
        )
    if problem := describe(ending, settings.timeout):
        if said:  # It may quote a secret address, so it stays out of the database.
            log.warning("notify.command said: %s", said.decode(errors="replace").strip())
        return f"{problem}."
    return None
