"""The folder of an attempt or a clean check: its files, its checkout, and the locks that say who uses it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from orchestra.locks import opened, try_flock, wait_for_flock
from orchestra.workers.git import Checkout
from orchestra.workers.git.untrusted_files import delete
from orchestra.workers.process.supervisor.record import end_recorded

PROCESSES_END_WITHIN = 15.0


class RunFolder:
    """Named `<id8>-<attempt>`. Its worker locks the folder, and its supervisor the file `processes`."""

    def __init__(self, path: Path, lock: int | None = None) -> None:
        self.path = path
        self.id8, _, number = path.name.partition("-")
        self.number = int(number)
        self.checkout: Checkout | None = None
        self._lock = lock

    @classmethod
    def create(cls, root: Path, id8: str, number: int) -> Self:
        # It gets its name only once it is locked, or another worker would take it for a dead one's.
        draft = root / f".{id8}-{number}"
        draft.mkdir(parents=True, exist_ok=True)
        lock = os.open(draft, os.O_RDONLY)
        try:
            try_flock(lock)
            return cls(draft.rename(root / f"{id8}-{number}"), lock)
        except OSError:
            os.close(lock)
            raise

    @classmethod
    def all_in(cls, root: Path, id8: str = "????????") -> list[Self]:
        return [cls(path) for path in sorted(root.glob(f"{id8}-[0-9]*")) if path.name[9:].isdecimal()]

    @contextmanager
    def lock_processes(self) -> Iterator[int]:
        """A locked descriptor to hand to a supervisor, whose copy then keeps the lock."""
        with opened(self.path / "processes", create=True) as processes:
            try_flock(processes)
            yield processes

    def adopt(self) -> bool:
        """Take over from a worker that has died, once the attempt's processes have ended."""
        try:
            self._lock = os.open(self.path, os.O_RDONLY)
            if try_flock(self._lock) and self._supervisor_has_left():
                self.end_processes()
                self.checkout = Checkout.recover(self.path)
                return True
        except FileNotFoundError:  # Its worker has just removed it.
            pass
        self.unlock()
        return False

    def end_processes(self) -> None:
        """For an attempt that is over. A supervisor that was killed has left them running."""
        end_recorded(self.path / "processes")

    @property
    def is_kept(self) -> bool:
        return (self.path / "kept").exists()

    def why_kept(self) -> str:
        return (self.path / "kept").read_text(errors="replace") if self.is_kept else "Saving failed."

    def remove(self) -> None:
        self.end_processes()
        # A folder from before checkouts were private may hold a second one, in `base`.
        for checkout in filter(None, (Checkout.recover(self.path / "base"), self.checkout)):
            checkout.remove()
        delete(self.path)

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def mark_kept(self, reason: str) -> None:
        # Without the mark, as on a full disk, other workers merely try to save it again.
        try:
            (self.path / "kept").write_text(reason, errors="replace")
        except OSError:
            return

    def _supervisor_has_left(self) -> bool:
        with opened(self.path / "processes", create=True) as processes:
            return wait_for_flock(processes, PROCESSES_END_WITHIN)
