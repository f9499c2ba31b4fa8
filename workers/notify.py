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
from orchestra.org import alerts, unsent_alerts
from orchestra.org.alerts import Alert
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.workers.process.environment import inherited
from orchestra.workspace.panes import site_of

if TYPE_CHECKING:
    from orchestra.config.sections import Notify

log = logging.getLogger("orchestra.notify")

_LOOK_SECONDS = 1.0
# Beyond the command's timeout, before another process takes over from a sender that died.
_SPARE_SECONDS = 30
_LONGEST_VARIABLE = 4000
_OUTPUT_BYTES = 1000


def is_due(database: Database, home: Home) -> bool:
    """While the command is off, no place in the log is kept, so switching it on replays nothing."""
    reader = _reader(home)
    if _settings(home):
        version = str(home.settings_file.stat().st_mtime)
        return database.read(
            lambda tx: alerts.are_due(tx, reader) or unsent_alerts.are_due(tx, reader, version)
        )
    if database.read(events.position, reader):
        database.write(unsent_alerts.forget, reader)
    return False


def send_due(database: Database, home: Home) -> None:
    """Any number of processes may call this: each try is taken by one, before its command starts."""
    reader, has_failed = _reader(home), False
    while is_due(database, home) and (settings := _settings(home)):
        changed_at = home.settings_file.stat().st_mtime
        version, lease_ms = str(changed_at), round((settings.timeout + _SPARE_SECONDS) * 1000)
        if has_news := database.read(alerts.are_due, reader):
            database.write(unsent_alerts.collect, reader, changed_at)
        # After a failure only new alerts are tried, or a command that hangs could keep this call for ever.
        alert = database.write(unsent_alerts.begin_try, reader, version, lease_ms, retries=not has_failed)
        if alert is None:
            if not has_news:
                return
        elif problem := _send(home, settings, alert):
            has_failed = True
            log.warning("notify.command %s", problem)
            database.write(unsent_alerts.failed, reader, alert, version, problem)
        else:
            database.write(unsent_alerts.succeeded, reader, alert)


def failures(tx: Transaction, home: Home) -> unsent_alerts.Failures | None:
    """This home's alerts that are not getting through."""
    found = unsent_alerts.failures(tx, _reader(home))
    # Settings that cannot be read switch nothing off.
    with contextlib.suppress(OrchestraError):
        return found if found and _settings(home) else None
    return found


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
    from orchestra.workers.process.environment import shell
    from orchestra.workers.process.supervisor import Supervisor
    from orchestra.workers.process.supervisor.protocol import NO_LEASE, describe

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
        Supervisor() as supervisor,
    ):
        print(json.dumps({**data, "seq": event.seq, "at": round(event.at * 1000)}), file=stdin, flush=True)
        supervisor.begin(NO_LEASE)
        ending = supervisor.run(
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
