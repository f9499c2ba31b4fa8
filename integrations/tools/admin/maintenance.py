"""Retention and alerts: the maintenance jobs that run in threads of their own, and the tool behind `gc`."""

import logging
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from sqlalchemy import select

from orchestra import config
from orchestra.errors import OrchestraError
from orchestra.integrations.tools.core.call import Call, Services
from orchestra.integrations.tools.core.definition import Reply, tool
from orchestra.org.authority import Right
from orchestra.store.engine import Transaction
from orchestra.store.schema.github import jobs
from orchestra.workers import notify

if TYPE_CHECKING:
    from orchestra.workers.maintenance.retention import Removed

log = logging.getLogger("orchestra.server")

# The first pass is delayed, because a client is waiting for a server that has just started.
FIRST_PASS_SECONDS = 60.0
PASS_SECONDS = 3600.0

_sending = threading.Lock()


@tool(None, Right.WRITE, destructive=True)
def apply_retention(call: Call, unlanded: bool = False) -> Reply:
    """Delete what is older than the settings under `keep` say. With `unlanded`, also the old refs of
    finished tasks whose work is on no branch of the user's."""
    call.caller.require_unscoped("gc")
    if unlanded:
        call.caller.require_person("Dropping work that has not landed")
    tidied = _tidy(call.services, unlanded, call.cwd)
    return {"removed": dict(tidied.removed), "problems": tidied.problems}


@dataclass
class _Pace:
    due: float
    running: threading.Thread | None = None


_paces: WeakKeyDictionary[Services, _Pace] = WeakKeyDictionary()


def keep_tidy(services: Services) -> None:
    """A pass runs in a thread of its own, so that git or a large cache holds up no other job."""
    pace = _paces.setdefault(services, _Pace(time.monotonic() + FIRST_PASS_SECONDS))
    if time.monotonic() >= pace.due and not (pace.running and pace.running.is_alive()):
        pace.due = time.monotonic() + PASS_SECONDS
        pace.running = threading.Thread(target=_tidy_and_log, args=[services], name="retention", daemon=True)
        pace.running.start()


def _tidy_and_log(services: Services) -> None:
    try:
        for problem in _tidy(services).problems:
            log.warning("%s", problem)
    except Exception:
        log.exception("The maintenance job keep_tidy failed")


def _tidy(services: Services, unlanded: bool = False, cwd: Path | None = None) -> "Removed":
    from orchestra.workers.maintenance.retention import Retention

    keep = config.load(services.orchestra.home).keep
    awaited = services.orchestra.database.read(_awaited_by_github)
    return Retention(services.launcher, keep, awaited, unlanded, cwd).run()


def _awaited_by_github(tx: Transaction) -> list[str]:
    """After a purge, only its events and its ref say what a job has yet to publish."""
    from orchestra.integrations.github.jobs import Job

    found = map(Job.model_validate_json, tx.values(select(jobs.c.record)))
    return [one for job in found if job.is_under_way for one in job.tasks if one]


def notify_people(services: Services) -> None:
    """Send the alerts that are due. This returns at once, so that a slow command holds up no other job."""
    database, home = services.orchestra.database, services.orchestra.home

    def send() -> None:
        try:
            notify.send_due(database, home)
        except (OrchestraError, OSError) as error:
            log.warning("Cannot notify: %s", error)
        finally:
            _sending.release()

    if notify.is_due(database, home) and _sending.acquire(blocking=False):
        threading.Thread(target=send, name="notify", daemon=True).start()
