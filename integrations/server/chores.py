"""What the server does by itself. Each chore is a step that can be called alone."""

import logging
from collections.abc import Callable

from orchestra.integrations.tools.call import Services
from orchestra.integrations.tools.commands import report_commands
from orchestra.integrations.tools.landing import tend_goals
from orchestra.integrations.tools.notifications import notify_people
from orchestra.integrations.tools.schedules import tick_schedules
from orchestra.integrations.tools.speech import speak_news
from orchestra.integrations.tools.upkeep import keep_tidy
from orchestra.org import notices
from orchestra.workers.steering import nudges, prompt_delivery, staffing

log = logging.getLogger("orchestra.server")

INTERVAL = 1.0


def tend_runners(services: Services) -> None:
    staffing.tend(services.launcher)


def deliver_notices(services: Services) -> None:
    notices.deliver_due(services.orchestra.database)


def nudge_readers(services: Services) -> None:
    nudges.nudge_all(services.launcher)


def deliver_prompts(services: Services) -> None:
    prompt_delivery.deliver_all(services.launcher)


CHORES: list[Callable[[Services], None]] = [
    tend_runners,
    deliver_notices,
    nudge_readers,
    deliver_prompts,
    tick_schedules,
    tend_goals,
    speak_news,
    report_commands,
    notify_people,
    keep_tidy,
]


def run_once(services: Services, failing: dict[str, str]) -> None:
    """A chore that fails does not stop the others, and is logged when its error changes."""
    for chore in CHORES:
        try:
            chore(services)
            failing.pop(chore.__name__, None)
        except Exception as error:
            if failing.get(chore.__name__) != str(error):
                log.exception("The chore %s failed", chore.__name__)
            failing[chore.__name__] = str(error)
