"""The server's main loop."""

import json
import logging
import os
import signal
from functools import partial
from typing import Any

import anyio
from anyio.abc import SocketListener, SocketStream

from orchestra import events, limits
from orchestra.errors import DaemonError, OrchestraError
from orchestra.integrations.origin import Origin
from orchestra.integrations.server import chores
from orchestra.integrations.server.bells import Bells
from orchestra.integrations.server.connection import Connection, Lines
from orchestra.integrations.server.listener import follow_settings
from orchestra.integrations.server.loading import load
from orchestra.integrations.tools.call import Services
from orchestra.integrations.tools.dispatch import failure
from orchestra.integrations.tools.identity import Bridge
from orchestra.integrations.wire import PROTOCOL
from orchestra.version import __version__
from orchestra.workers.daemon import Post
from orchestra.workers.panes.ptys import allow_many_ptys

log = logging.getLogger("orchestra.server")

# Each call that waits holds a thread.
MOST_CALLS = 1000
# A connection that says nothing must not keep its place.
GREETING_SECONDS = 60


async def serve(services: Services, post: Post) -> None:
    anyio.to_thread.current_default_thread_limiter().total_tokens = MOST_CALLS
    # Or descriptors would run out before the limit of connections refuses one.
    allow_many_ptys()
    bells = Bells(services)
    clients: set[SocketStream] = set()
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with (
            await SocketListener.from_socket(post.listen()) as listener,
            anyio.create_task_group() as jobs,
        ):
            jobs.start_soon(listener.serve, partial(_serve_client, services, bells, clients))
            jobs.start_soon(follow_settings, services, bells)
            jobs.start_soon(_do_chores, services, post, jobs.cancel_scope)
            await anext(signals)
            post.resign()
            jobs.cancel_scope.cancel()


async def _do_chores(services: Services, post: Post, server: anyio.CancelScope) -> None:
    failing: dict[str, str] = {}
    while not post.is_abandoned():
        await anyio.to_thread.run_sync(chores.run_once, services, failing, abandon_on_cancel=True)
        await anyio.sleep(chores.INTERVAL)
    server.cancel()


async def _serve_client(
    services: Services, bells: Bells, clients: set[SocketStream], stream: SocketStream
) -> None:
    """Whatever one client does, the others are served on."""
    async with stream:
        lines = Lines(stream)
        try:
            if len(clients) >= limits.CONNECTIONS:
                raise DaemonError(
                    f"The server has reached its limit of {limits.CONNECTIONS} connections. "
                    "End some agents or MCP clients."
                )
            clients.add(stream)
            line = None
            with anyio.move_on_after(GREETING_SECONDS):
                line = await lines.read(limits.GREETING_BYTES)
            if line:
                await _greet(services, bells, lines, json.loads(line))
            if lines.refusal:
                raise lines.refusal
        except OrchestraError as error:
            await lines.send(failure(error) | _about())
        except Exception:
            log.exception("A connection failed")
        finally:
            clients.discard(stream)


async def _greet(services: Services, bells: Bells, lines: Lines, greeting: dict[str, Any]) -> None:
    if greeting.get("protocol") != PROTOCOL:
        raise DaemonError(f"The server is from Orchestra {__version__}. Run `orchestra server restart`.")
    origin = Origin(**{name: greeting[name] for name in Origin._fields if name in greeting})
    if greeting["mode"] != "mcp":
        await lines.send({"ok": True, **_about()})
        await Connection(services, origin).serve_calls(lines)
        return
    bridge = Bridge(greeting.get("name"), greeting.get("readOnly", False), tuple(greeting.get("tools", ())))
    resumed_at = cursor = greeting.get("channelCursor")
    if greeting.get("channel") and cursor is None:
        cursor = await anyio.to_thread.run_sync(services.orchestra.database.read, events.latest)
    session = await load("orchestra.integrations.mcp.session")
    await lines.send({"ok": True, "channelCursor": cursor, **_about()})
    await session.serve(
        Connection(services, origin, bridge), bells, lines, cursor, is_resumed=resumed_at is not None
    )


def _about() -> dict[str, object]:
    """By this a newer client knows to replace the server, whatever the protocol."""
    return {"version": __version__, "pid": os.getpid()}
