"""The server's main loop."""

import asyncio
import json
import logging
import os
import signal
import socket
from typing import Any

import anyio

from orchestra import events, limits
from orchestra.errors import DaemonError, OrchestraError
from orchestra.integrations.caller_context import CallerContext
from orchestra.integrations.server import maintenance
from orchestra.integrations.server.connection import MOST_THREADS, Connection, tool_threads
from orchestra.integrations.server.lines import Lines
from orchestra.integrations.server.listener import follow_settings
from orchestra.integrations.server.loading import load
from orchestra.integrations.server.notifier import Notifier
from orchestra.integrations.server_connection import PROTOCOL
from orchestra.integrations.tools.core.call import Services
from orchestra.integrations.tools.core.dispatch import failure
from orchestra.integrations.tools.core.identity import McpClient
from orchestra.lazy import resume_gc
from orchestra.version import __version__
from orchestra.workers.panes.ptys import allow_many_ptys
from orchestra.workers.process.daemon import RunningDaemon

log = logging.getLogger("orchestra.server")

# A client that sends no greeting in this time is disconnected, so that it does not use up a connection.
GREETING_SECONDS = 60
# Garbage collection is off during the imports, which the first client has triggered by this time.
_STARTING_SECONDS = 10


async def serve(services: Services, daemon: RunningDaemon) -> None:
    anyio.to_thread.current_default_thread_limiter().total_tokens = MOST_THREADS
    # Raise the limit of open files, which would otherwise run out before the limit of connections.
    allow_many_ptys()
    asyncio.get_running_loop().call_later(_STARTING_SECONDS, resume_gc)
    notifier = Notifier(services)
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as jobs:
            jobs.start_soon(_accept, services, notifier, daemon.listen())
            jobs.start_soon(follow_settings, services, notifier)
            jobs.start_soon(_run_maintenance, services, daemon, jobs.cancel_scope)
            await anext(signals)
            daemon.remove_socket()
            jobs.cancel_scope.cancel()


async def _run_maintenance(services: Services, daemon: RunningDaemon, server: anyio.CancelScope) -> None:
    failing: dict[str, str] = {}
    while not daemon.is_abandoned():
        await anyio.to_thread.run_sync(maintenance.run_once, services, failing, abandon_on_cancel=True)
        await anyio.sleep(maintenance.INTERVAL)
        tool_threads.shed_idle()
    server.cancel()


async def _accept(services: Services, notifier: Notifier, listener: socket.socket) -> None:
    clients: set[Lines] = set()
    listener.setblocking(False)
    with listener:
        async with anyio.create_task_group() as serving:
            while True:
                link, _ = await asyncio.get_running_loop().sock_accept(listener)
                serving.start_soon(_serve_client, services, notifier, clients, link)


async def _serve_client(
    services: Services, notifier: Notifier, clients: set[Lines], link: socket.socket
) -> None:
    """An error on one connection ends only that connection."""
    async with Lines.over(link) as lines:
        try:
            if len(clients) >= limits.CONNECTIONS:
                raise DaemonError(
                    f"The server has reached its limit of {limits.CONNECTIONS} connections. "
                    "End some agents or MCP clients."
                )
            clients.add(lines)
            line = None
            with anyio.move_on_after(GREETING_SECONDS):
                line = await lines.receive(limits.GREETING_BYTES)
            if line:
                await _greet(services, notifier, lines, json.loads(line))
            if lines.refusal:
                raise lines.refusal
        except OrchestraError as error:
            await lines.send(failure(error) | _about())
        except Exception:
            log.exception("A connection failed")
        finally:
            clients.discard(lines)


async def _greet(services: Services, notifier: Notifier, lines: Lines, greeting: dict[str, Any]) -> None:
    if greeting.get("protocol") != PROTOCOL:
        raise DaemonError(f"The server is from Orchestra {__version__}. Run `orchestra server restart`.")
    context = CallerContext(**{name: greeting[name] for name in CallerContext._fields if name in greeting})
    if greeting["mode"] != "mcp":
        await lines.send({"ok": True, **_about()})
        await Connection(services, context).serve_calls(lines)
        return
    client = McpClient(
        greeting.get("name"), greeting.get("readOnly", False), tuple(greeting.get("tools", ()))
    )
    resumed_at = cursor = greeting.get("channelCursor")
    if greeting.get("channel") and cursor is None:
        cursor = await anyio.to_thread.run_sync(services.orchestra.database.read, events.latest)
    session = await load("orchestra.integrations.mcp.session")
    await lines.send({"ok": True, "channelCursor": cursor, **_about()})
    connection = Connection(services, context, client)
    await session.serve(connection, notifier, lines, cursor, is_resumed=resumed_at is not None)


def _about() -> dict[str, object]:
    """Sent under every protocol version, so that a newer client knows to replace the server."""
    return {"version": __version__, "pid": os.getpid()}
