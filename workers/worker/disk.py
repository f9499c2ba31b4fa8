"""A worker claims nothing while a disk that its tasks write to is nearly full. Running tasks go on."""

import logging
import shutil
import threading
import time
from pathlib import Path

from orchestra import limits
from orchestra.errors import InvalidInput
from orchestra.queue import low_disks
from orchestra.queue.queue import Queue
from orchestra.queue.worker_registry import WorkerEntry

log = logging.getLogger("orchestra.worker")

LOOK_SECONDS = 1.0


class DiskWatch:
    """Shared by a worker's slots. Without a `min_free` of its own, it follows the settings as they change."""

    def __init__(self, queue: Queue, worker: WorkerEntry, cwd: Path, min_free: str | None) -> None:
        self._queue = queue
        self._worker = worker
        self._own_minimum = min_free
        self._minimum = limits.MIN_FREE_BYTES if min_free is None else limits.parse_size(min_free)
        self._folders = [queue.home.path, cwd]
        if "://" not in queue.home.database:
            self._folders.append(Path(queue.home.database).parent)
        self._reason: str | None = None
        self._complaint = ""
        self._next_look = 0.0
        self._looking = threading.Lock()

    def pause(self) -> float:
        """The seconds for which this worker must not claim, as of the last look."""
        return LOOK_SECONDS if self._reason else 0

    def look(self) -> None:
        """Outside any transaction, since it may write."""
        with self._looking:
            if time.monotonic() < self._next_look:
                return
            self._follow_settings()
            if (reason := self._shortage()) and self._drop_idle_checkouts():
                reason = self._shortage()
            if reason != self._reason:
                self._queue.database.write(low_disks.note, self._worker, reason)
                log.warning("%s", reason or "There is disk space again, so claims go on.")
                self._reason = reason
            self._next_look = time.monotonic() + LOOK_SECONDS

    def _drop_idle_checkouts(self) -> bool:
        from orchestra.workers.git import reuse

        try:
            return bool(list(reuse.drop_idle(self._queue.home.path, time.time())))
        except OSError as error:
            log.warning("Cannot delete an idle checkout: %s", error)
            return False

    def _follow_settings(self) -> None:
        if self._own_minimum is not None:
            return
        if not self._queue.home.settings_file.exists():
            self._minimum = limits.MIN_FREE_BYTES
            return
        # Only here, since most workers never need pydantic.
        from orchestra import config

        try:
            self._minimum = limits.parse_size(config.load(self._queue.home).disk.min_free)
        except InvalidInput as error:
            if str(error) != self._complaint:
                log.warning("disk.min_free stays at %s: %s", limits.format_size(self._minimum), error)
            self._complaint = str(error)

    def _shortage(self) -> str | None:
        for folder in self._folders:
            try:
                free = shutil.disk_usage(folder).free
            except OSError:  # A home is made on first use, and any other fault is for the task to report.
                continue
            if free < self._minimum:
                setting = "disk.min_free" if self._own_minimum is None else "--min-free"
                return (
                    f"Low disk: under {limits.format_size(self._minimum)} ({setting}) is free for {folder} "
                    f"on {self._worker.host}. Claims resume once there is more."
                )
        return None
