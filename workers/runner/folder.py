"""An attempt's folder in the home: its files, its checkout, and the locks that say who still uses it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from orchestra.errors import GitError
from orchestra.home import Home
from orchestra.locks import try_flock
from orchestra.queue.history import Notes
from orchestra.queue.task import attempt_ref
from orchestra.store.database import Database
from orchestra.workers.git import Checkout
from orchestra.workers.git.files import delete
from orchestra.workers.integrate.messages import UNFINISHED
from orchestra.workers.runner.guardian.record import end_recorded

PROCESSES_END_WITHIN = 15.0


def attempts_root(home: Home, database: Database) -> Path:
    return home.folder("attempts", database.id[:8])


class AttemptFolder:
    """Named `<id8>-<attempt>`. Its runner locks the folder, and its guardian the file `processes`."""

    def __init__(self, path: Path, lock: int | None = None) -> None:
        self.path = path
        self.id8, _, number = path.name.partition("-")
        self.number = int(number)
        self.checkout: Checkout | None = None
        self._lock = lock

    @classmethod
    def create(cls, root: Path, id8: str, number: int) -> Self:
        # It gets its name only once it is locked, or another runner would take it for a dead one's.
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
        """A locked descriptor to hand to a guardian, whose copy then keeps the lock."""
        processes = self._open_processes_lock()
        try:
            try_flock(processes)
            yield processes
        finally:
            os.close(processes)

    def adopt(self) -> bool:
        """Take over from a runner that has died, once the attempt's processes have ended."""
        try:
            self._lock = os.open(self.path, os.O_RDONLY)
            if try_flock(self._lock) and self._guardian_has_left():
                self.end_processes()
                self.checkout = Checkout.recover(self.path)
                return True
        except FileNotFoundError:  # Its runner has just removed it.
            pass
        self.let_go()
        return False

    def end_processes(self) -> None:
        """For an attempt that is over. A guardian that was killed has left them running."""
        end_recorded(self.path / "processes")

    @property
    def is_kept(self) -> bool:
        return (self.path / "kept").exists()

    def save(self, *, accepted: bool = False) -> Notes:
        """Put work that was not accepted under a ref. Where a ref cannot hold it all, the tree is kept."""
        if self.checkout is None:
            return {}
        checkout = str(self.checkout.repository.root)
        notes = Notes(checkout=checkout, saved_ref=None, kept_tree=None)
        if not accepted:  # An accepted commit may have been rebased, and its attempt has said onto what.
            notes["start_commit"] = self.checkout.start
        ref = attempt_ref(self.id8, self.number, "saved")
        try:
            if self.checkout.save(ref, f"{UNFINISHED}{self.id8}, attempt {self.number}", accepted):
                notes["saved_ref"] = ref
            unsaveable = self.checkout.unsaveable()
            reason = unsaveable and f"No ref can hold the changes in: {', '.join(unsaveable)}"
        except GitError as error:
            reason = f"Saving failed: {error}"
        if reason:
            notes["kept_tree"] = str(self.checkout.path)
            self.mark_kept(reason)
        return notes

    def why_kept(self) -> str:
        return (self.path / "kept").read_text(errors="replace") if self.is_kept else "Saving failed."

    def remove(self) -> None:
        self.end_processes()
        # A folder from before checkouts were private may hold a second one, in `base`.
        for checkout in filter(None, (Checkout.recover(self.path / "base"), self.checkout)):
            checkout.remove()
        delete(self.path)

    def let_go(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def mark_kept(self, reason: str) -> None:
        # Without the mark, as on a full disk, other runners merely try to save it again.
        try:
            (self.path / "kept").write_text(reason, errors="replace")
        except OSError:
            return

    def _open_processes_lock(self) -> int:
        return os.open(self.path / "processes", os.O_RDWR | os.O_CREAT, 0o600)

    def _guardian_has_left(self) -> bool:
        processes = self._open_processes_lock()
        try:
            deadline = time.monotonic() + PROCESSES_END_WITHIN
            while not try_flock(processes):
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
            return True
        finally:
            os.close(processes)
