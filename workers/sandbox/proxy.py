"""A sandbox's way to the server: a socket on which every caller is the task, whoever it claims to be.

The server's own socket will not do. It lies beside the pane host's, and is made anew at each restart.
"""

import contextlib
import json
import logging
import os
import socket
import threading
from pathlib import Path

from orchestra import limits
from orchestra.errors import DaemonError, OrchestraError
from orchestra.home import Home
from orchestra.workers.process.daemon import SERVER

log = logging.getLogger("orchestra.worker")

_CHUNK_BYTES = 1 << 16


class ServerProxy:
    def __init__(self, home: Home, folder: Path, token: str) -> None:
        self._home = home
        self._origin: dict[str, object] = {"token": token, "cwd": "/", "env": {}, "under": None}
        self._clients: set[socket.socket] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        place = os.open(folder, os.O_RDONLY)
        try:
            # The folder's own path may be too long for an address.
            self._listener.bind(f"/proc/self/fd/{place}/{SERVER.name}.sock")
        finally:
            os.close(place)
        self._listener.listen(limits.SANDBOX_CONNECTIONS)
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def close(self) -> None:
        _hang_up(self._listener)
        self._accepting.join()
        self._listener.close()
        for client in self._clients.copy():
            _hang_up(client)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # That is how `close` ends this.
            while True:
                client, _ = self._listener.accept()
                if len(self._clients) < limits.SANDBOX_CONNECTIONS:
                    self._clients.add(client)
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()
                else:
                    _refuse(client)

    def _serve(self, client: socket.socket) -> None:
        try:
            greeting, rest = _read_greeting(client)
            with SERVER.connect(self._home) as server:
                server.sendall(json.dumps(greeting | self._origin).encode() + b"\n" + rest)
                replies = threading.Thread(target=_pass_on, args=[server, client], daemon=True)
                replies.start()
                _pass_on(client, server)
                replies.join()
        except (OrchestraError, OSError) as error:
            log.warning("A sandboxed task cannot reach the server: %s", error)
        except (ValueError, TypeError, RecursionError):
            log.debug("A sandboxed task connected without a greeting.")
        finally:
            self._clients.discard(client)
            client.close()


def _refuse(client: socket.socket) -> None:
    error = f"This sandbox has reached its limit of {limits.SANDBOX_CONNECTIONS} connections. End some."
    with client, contextlib.suppress(OSError):  # It may have gone already.
        client.sendall(json.dumps({"ok": False, "code": DaemonError.code, "error": error}).encode() + b"\n")


def _read_greeting(client: socket.socket) -> tuple[dict[str, object], bytes]:
    data = bytearray()
    while b"\n" not in data and len(data) < limits.GREETING_BYTES and (chunk := client.recv(_CHUNK_BYTES)):
        data += chunk
    line, _, rest = data.partition(b"\n")
    return dict(json.loads(line)), bytes(rest)


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):  # Either end may go at any moment.
        while chunk := source.recv(_CHUNK_BYTES):
            target.sendall(chunk)
    _hang_up(source)
    _hang_up(target)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
