"""The server's process. It detaches before its slow imports."""

import logging
import os
import sys

from orchestra.errors import OrchestraError
from orchestra.home import Home
from orchestra.lazy import pause_gc
from orchestra.workers.process.daemon import SERVER


def main() -> None:
    daemon = SERVER.detach(Home())
    pause_gc()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")

    import anyio

    from orchestra.core import Orchestra
    from orchestra.integrations.server.app import serve
    from orchestra.integrations.tools.core.call import Services

    try:
        services = Services(Orchestra.open(), is_server=True)
    except OrchestraError as error:
        print(error)
        sys.exit(1)
    anyio.run(serve, services, daemon)
    # Threads may still be inside calls. Whatever they had not committed is rolled back, as after a crash.
    os._exit(0)


main()
