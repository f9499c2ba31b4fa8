"""The server's main loop."""

import json
import logging
import signal
from functools import partial
from importlib import import_module
from typing import Any

import anyio
from anyio.abc import SocketListener, SocketStream

from orchestra.errors import DaemonError, OrchestraError
from orchestra.integrations.origin import Origin
from orchestra.integrations.server import chores
from orchestra.integrations.server.connection import Connection, Lines
from orchestra.integrations.tools.call import Services
from orchestra.integrations.tools.dispatch import failure
from orchestra.integrations.tools.identity import Bridge
from orchestra.integrations.wire import PROTOCOL
from orchestra.version import __version__
from orchestra.workers.daemon import Post

log = logging.getLogger("orchestra.server")

# Each call that waits holds a thread.
MOST_CALLS = 1000


async def serve(services: Services, post: Post) -> None:
    anyio.to_thread.current_default_thread_limiter().total_tokens = MOST_CALLS
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with (
            await SocketListener.from_socket(post.listen()) as listener,
            anyio.create_task_group() as jobs,
        ):
            jobs.start_soon(listener.serve, partial(_serve_client, services))
            jobs.start_soon(_do_chores, services, post, jobs.cancel_scope)
            await anext(signals)
            jobs.cancel_scope.cancel()


async def _do_chores(services: Services, post: Post, server: anyio.CancelScope) -> None:
    failing: dict[str, str] = {}
    while not post.is_abandoned():
        await anyio.to_thread.run_sync(chores.run_once, services, failing, abandon_on_cancel=True)
        await anyio.sleep(chores.INTERVAL)
    server.cancel()


async def _serve_client(services: Services, stream: SocketStream) -> None:
    """Whatever one client does, the others are served on."""
    async with stream:
        lines = Lines(stream)
        try:
            if line := await anext(lines, None):
                await _greet(services, lines, json.loads(line))
        except OrchestraError as error:
            await lines.send(failure(error))
        except Exception:
            log.exception("A connection failed")


async def _greet(services: Services, lines: Lines, greeting: dict[str, Any]) -> None:
    if greeting.get("protocol") != PROTOCOL:
        raise DaemonError(f"The server is from Orchestra {__version__}. Run `orchestra server restart`.")
    origin = Origin._make(greeting[name] for name in Origin._fields)
    if greeting["mode"] == "mcp":
        bridge = Bridge(
            greeting.get("name"), greeting.get("readOnly", False), tuple(greeting.get("tools", ()))
        )
        # The SDK takes a second to import, which the CLI's calls need not wait for.
        session = await anyio.to_thread.run_sync(import_module, "orchestra.integrations.mcp.session")
        await lines.send({"ok": True, "version": __version__})
        await session.serve(Connection(services, origin, bridge), lines)
    else:
        await lines.send({"ok": True, "version": __version__})
        await Connection(services, origin).serve_calls(lines)
