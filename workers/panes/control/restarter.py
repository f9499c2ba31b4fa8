"""A short-lived daemon that restarts the others, since whoever asks for that may be ended by it.

It takes one request, `gui` or `full`, and begins once the connection that brought it has closed.
"""

import logging
import time
from typing import TYPE_CHECKING

from orchestra.errors import OrchestraError
from orchestra.home import Home
from orchestra.workers.process.daemon import PANE_HOST, SERVER, START_SECONDS, Daemon

if TYPE_CHECKING:
    from orchestra.workers.panes.control.launch import Launcher

RESTARTER = Daemon("restarter", "orchestra.workers.panes.control.restarter")
# For the reply to travel from the tool to its caller.
_REPLY_SECONDS = 1.0

log = logging.getLogger("orchestra.restarter")


def main() -> None:
    home = Home()
    daemon = RESTARTER.detach(home)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with daemon.listen() as listener:
        listener.settimeout(START_SECONDS)
        connection, _ = listener.accept()
    with connection, connection.makefile() as request:
        scope = request.read()
    if not scope:
        return
    time.sleep(_REPLY_SECONDS)
    try:
        SERVER.stop(home)
        if scope == "full":
            from orchestra.core import Orchestra
            from orchestra.workers.panes.control.launch import Launcher

            with Orchestra.open() as orchestra:
                restart_panes(Launcher(orchestra.database, home))
    finally:
        SERVER.connect(home).close()


def restart_panes(launcher: "Launcher") -> None:
    """Replace the pane host. Commands that had finished by themselves are not run a second time."""
    from orchestra.workspace.panes import open_panes

    with launcher.exclusively():
        panes = launcher.database.read(open_panes, launcher.site)
        processes = launcher.host.processes(pane.id for pane in panes)
        unfinished = [pane for pane in panes if processes[pane.id].exit_code is None]
        # One whose host died has no process to ask, so its last conversation is taken.
        conversations = {
            pane_id: launcher.agents.live(process)
            if process.status == "running"
            else launcher.agents.conversation(pane_id)
            for pane_id, process in processes.items()
        }
        launcher.end(panes)
        PANE_HOST.stop(launcher.home)
        for pane in unfinished:
            try:
                launcher.revive(pane, conversations[pane.id])
            except (OrchestraError, OSError) as error:
                log.warning("The pane %s cannot be started again, and shows as exited: %s", pane.id, error)


if __name__ == "__main__":
    main()
