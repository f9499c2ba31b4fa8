"""The maintenance jobs that the server runs every second. Each can also be called alone."""

import logging
from collections.abc import Callable

from orchestra.integrations.tools.admin.maintenance import keep_tidy, notify_people
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.panes.commands import report_commands
from orchestra.integrations.tools.panes.speech import speak_news
from orchestra.integrations.tools.tasks.landing import advance_goals
from orchestra.integrations.tools.tasks.schedules import tick_schedules
from orchestra.org import notices
from orchestra.workers.panes.control import mail_notices, prompt_delivery
from orchestra.workers.worker import pool

log = logging.getLogger("orchestra.server")

INTERVAL = 1.0


def restart_crashed_workers(services: Services) -> None:
    pool.restart_crashed(services.launcher)


def deliver_notices(services: Services) -> None:
    notices.deliver_due(services.orchestra.database)


def nudge_readers(services: Services) -> None:
    mail_notices.notify_all(services.launcher)


def deliver_prompts(services: Services) -> None:
    prompt_delivery.deliver_all(services.launcher)


JOBS: list[Callable[[Services], None]] = [
    restart_crashed_workers,
    deliver_notices,
    nudge_readers,
    deliver_prompts,
    tick_schedules,
    advance_goals,
    speak_news,
    report_commands,
    notify_people,
    keep_tidy,
]


def run_once(services: Services, failing: dict[str, str]) -> None:
    """A job that fails does not stop the others, and is logged when its error changes."""
    for job in JOBS:
        try:
            job(services)
            failing.pop(job.__name__, None)
        except Exception as error:
            if failing.get(job.__name__) != str(error):
                log.exception("The maintenance job %s failed", job.__name__)
            failing[job.__name__] = str(error)
