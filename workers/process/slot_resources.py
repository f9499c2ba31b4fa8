"""What a worker slot holds on its machine: a number that no other live slot has, a cache and a port."""

import contextlib
import itertools
import logging
import os
import socket
import threading
import zlib
from pathlib import Path

from orchestra import compat
from orchestra.errors import OrchestraError
from orchestra.home import Home, make_pipe_folder
from orchestra.locks import try_flock
from orchestra.workers.process.daemon import PANE_HOST, SERVER

# Twelve blocks of ports, under the range from which the kernel hands them out. A slot has one in each.
_FIRST_PORT, _BLOCK, _BLOCKS = 20480, 1024, 12


class SlotResources:
    def __init__(self, home: Home) -> None:
        self._home = home
        for self.number in itertools.count(1):
            self.folder = home.folder("slots", str(self.number))
            self._lock = os.open(self.folder, os.O_RDONLY)
            if try_flock(self._lock):
                break
            os.close(self._lock)
        self._port_offset = (zlib.crc32(os.fsencode(home.path)) + self.number) % _BLOCK
        self._caches: dict[str, Path] = {}
        # A task writes a daemon's name to this FIFO to have it started.
        self.start_requests = self.folder / "summons"
        fifo = make_pipe_folder(self.folder) / "summons"
        for stale in (self.start_requests, fifo):
            stale.unlink(missing_ok=True)
        os.mkfifo(fifo)
        if fifo != self.start_requests:
            self.start_requests.symlink_to(fifo)
        self._start_requests = os.open(self.start_requests, os.O_RDWR)
        self._listener = threading.Thread(target=self._start_daemons_on_request, daemon=True)
        self._listener.start()

    def close(self) -> None:
        os.write(self._start_requests, b"\0")
        self._listener.join()
        os.close(self._start_requests)
        os.close(self._lock)

    def variables(self, project: str) -> dict[str, str]:
        variables = {
            "ORCHESTRA_SLOT": str(self.number),
            "ORCHESTRA_PORT": str(self.free_port()),
            "ORCHESTRA_CACHE_DIR": str(self.cache(project)),
            "ORCHESTRA_RUNNER": str(self.start_requests),
        }
        return compat.with_old_names(variables)

    def cache(self, project: str) -> Path:
        """Kept from task to task, for builds of one project."""
        if project not in self._caches:
            name = f"cache-{zlib.crc32(os.fsencode(project)):08x}"
            self._caches[project] = self._home.folder("slots", str(self.number), name)
        return self._caches[project]

    def free_port(self) -> int:
        for block in range(_BLOCKS):
            with contextlib.suppress(OSError):
                return _probe(_FIRST_PORT + block * _BLOCK + self._port_offset)
        # A port stays taken for a minute after its server ends, so quick tasks can use up the slot's own.
        return _probe(0)

    def _start_daemons_on_request(self) -> None:
        """Start a daemon for a task. Started by the task itself, it would be ended with the task."""
        while b"\0" not in (asked := os.read(self._start_requests, 4096)):
            for daemon in (SERVER, PANE_HOST):
                try:
                    if daemon.name.encode() in asked:
                        daemon.connect(self._home).close()
                except (OrchestraError, OSError) as error:
                    logging.getLogger("orchestra.worker").warning(
                        "A task needs the %s: %s", daemon.name, error
                    )


def _probe(port: int) -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", port))
        return int(probe.getsockname()[1])
