"""The server's chore of telling people what needs them."""

import logging
import threading

from orchestra.errors import OrchestraError
from orchestra.integrations.tools.call import Services
from orchestra.workers import notify

log = logging.getLogger("orchestra.notify")

_sending = threading.Lock()


def notify_people(services: Services) -> None:
    """Returns at once: a slow command must not hold up the other chores."""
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
