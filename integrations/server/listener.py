"""The HTTP listener. It follows the settings while the server runs, and notes in a file where it is."""

import contextlib
import json
import logging
import os
import socket
from dataclasses import asdict, dataclass
from time import monotonic, sleep
from typing import TYPE_CHECKING

import anyio

from orchestra import config
from orchestra.config.sections import Http
from orchestra.errors import DaemonError, InvalidInput
from orchestra.home import Home, write_private
from orchestra.integrations.server.loading import load
from orchestra.workers.process.daemon import SERVER, START_SECONDS

if TYPE_CHECKING:
    from orchestra.integrations.server.notifier import Notifier
    from orchestra.integrations.tools.core.call import Services

log = logging.getLogger("orchestra.server")

_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 2


@dataclass(frozen=True, slots=True)
class _Note:
    """The result of a server's last attempt to listen."""

    pid: int = 0
    settings: str = ""
    port: int = 0
    error: str | None = None


def wait_for_url(home: Home) -> str:
    """For a command that has set `http.enabled` or `http.page`: wait until a server serves it."""
    SERVER.connect(home).close()
    deadline = monotonic() + START_SECONDS
    while monotonic() < deadline:
        if found := url(home):
            return found
        sleep(0.05)
    raise DaemonError(f"The server does not serve HTTP. See {home.run_file('server.log')}.")


def wait_for_change(home: Home) -> None:
    """For a command that has changed `http`: wait until no server listens under the earlier settings."""
    present, deadline = config.load(home).http.model_dump_json(), monotonic() + START_SECONDS
    while monotonic() < deadline:
        note = _read_note(home)
        if note.error or note.pid != SERVER.pid(home) or note.settings in ("", present):
            return
        sleep(0.05)
    raise DaemonError(f"The server does not follow its settings. See {home.run_file('server.log')}.")


def url(home: Home) -> str | None:
    """For a command: where the running server listens under the present settings. Raises why it cannot."""
    settings, note = config.load(home).http, _read_note(home)
    if (note.pid, note.settings) != (SERVER.pid(home), settings.model_dump_json()):
        return None
    if note.error:
        raise DaemonError(note.error)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{note.port}"


async def follow_settings(services: "Services", notifier: "Notifier") -> None:
    home, settings = services.orchestra.home, Http()
    while True:
        is_wanted = settings.enabled or settings.page
        if is_wanted:
            await _serve(services, notifier, settings)
        # If the settings are still the same, serving has failed and is tried again.
        with anyio.move_on_after(_RETRY_SECONDS if is_wanted else None):
            settings = await _changed(home, settings)


async def _changed(home: Home, settings: Http) -> Http:
    while True:
        # A file that cannot be read changes nothing here. Every agent's call reports it.
        with contextlib.suppress(InvalidInput, OSError):
            if (present := config.load(home).http) != settings:
                return present
        await anyio.sleep(_LOOK_SECONDS)


async def _serve(services: "Services", notifier: "Notifier", settings: Http) -> None:
    """Serve until the settings change. A failure here must not end the server."""
    home = services.orchestra.home
    last = _read_note(home)
    try:
        web = await load("orchestra.integrations.server.web")
        with _bind(settings, last.port) as listener:
            port = listener.getsockname()[1]
            async with web.serving(services, notifier, settings, listener):
                services.http_port = port if settings.enabled else None
                _write_note(home, _Note(os.getpid(), settings.model_dump_json(), port))
                await _changed(home, settings)
                # Or the same settings, if they came back, would seem to be served while this closes.
                _write_note(home, _Note(os.getpid(), "", port))
    except Exception as error:
        reason = (
            f"Cannot serve HTTP on {settings.host}:{settings.port}: {error}. Check http.host and http.port."
        )
        if (note := _Note(os.getpid(), settings.model_dump_json(), last.port, reason)) != last:
            log.exception(reason)
            with contextlib.suppress(OSError):
                _write_note(home, note)
    finally:
        services.http_port = None


def _bind(settings: Http, last_port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    if not settings.port:
        # The same free port as before if it can be had, so that clients outlive a restart.
        with contextlib.suppress(OSError):
            return socket.create_server((settings.host, last_port), family=family)
    return socket.create_server((settings.host, settings.port), family=family)


def _read_note(home: Home) -> _Note:
    try:
        return _Note(**json.loads(home.run_file("http.json").read_text()))
    except (FileNotFoundError, ValueError, TypeError):
        return _Note()


def _write_note(home: Home, note: _Note) -> None:
    write_private(home.run_file("http.json"), json.dumps(asdict(note)))
