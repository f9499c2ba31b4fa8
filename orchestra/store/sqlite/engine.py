"""A SQLite file in WAL mode, shared by any number of threads and processes."""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sqlalchemy
from sqlalchemy.exc import DBAPIError

from orchestra.clock import Clock
from orchestra.errors import InvalidInput, StoreError, StoreUnavailable
from orchestra.store.engine import Engine, T, Transaction, Watch
from orchestra.store.sqlite.notifier import FifoWatch, notify
from orchestra.store.sqlite.pool import Pool
from orchestra.store.sqlite.transaction import Connection, SqliteTransaction
from orchestra.store.sqlite.write_lock import WriteLock

OLDEST_SQLITE = (3, 35)
# A commit writes six pages or so, each for a few bytes. Small pages make that cheap.
PAGE_BYTES = 1024
# SQLite's usual 4 MB, in those pages. Each checkpoint syncs, whatever the durability.
CHECKPOINT_PAGES = 4000
_DRIVER_ERRORS = (sqlite3.Error, OverflowError, UnicodeEncodeError)


class SqliteEngine(Engine):
    def __init__(self, path: Path, durability: str, clock: Clock | None, timeout: float) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(
                f"Orchestra needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}."
            )
        if path.is_dir():
            raise InvalidInput(f"{path} is a folder. Name a database file, such as {path / 'orchestra.db'}.")
        self.label = str(path)
        self.clock = clock
        self._timeout = timeout
        self._fifo_folder = f"{path}-bells"
        self._connect = partial(_connect, self.label, durability, timeout)
        self._pool = Pool(self.label, self._connect)
        weakref.finalize(self, self._pool.close)
        self._pid = os.getpid()
        self._closed = False
        self._has_written = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.write_lock = WriteLock.share(Path(f"{path}-lock"))
        except OSError as error:
            raise StoreError(f"Cannot open the database {path}: {error.strerror}.") from error

    def transact(self, work: Callable[[Transaction], T], *, write: bool, eager: bool = False) -> T:
        self._check_usable()
        if not write:
            return self._run(work, write=False)[0]
        self.write_lock.acquire(self._timeout)
        try:
            result, topics = self._run(work, write=True)
        finally:
            self.write_lock.release()
        if topics:
            notify(self._fifo_folder, topics)
        return result

    def _run(self, work: Callable[[Transaction], T], write: bool) -> tuple[T, set[str]]:
        try:
            connection = self._pool.take()
            try:
                if write and not self._has_written:
                    # A file that was restored from a dump, or recovered, has lost the setting.
                    connection.execute("PRAGMA journal_mode = WAL").fetchall()
                    self._has_written = True
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                transaction = SqliteTransaction(connection, self._now())
                result = work(transaction)
                connection.commit()
                return result, transaction.topics
            except BaseException:
                connection.rollback()
                raise
            finally:
                self._pool.put_back(connection)
        except _DRIVER_ERRORS as error:
            raise self._explain(error) from error

    def join(self, connection: sqlalchemy.Connection, work: Callable[[Transaction], T]) -> T:
        driver = connection.connection.driver_connection
        if not isinstance(driver, sqlite3.Connection):
            raise InvalidInput(f"That connection is not to the queue's database, {self.label}.")
        transaction = SqliteTransaction(driver, self._now())
        try:
            if not driver.in_transaction:
                driver.execute("BEGIN IMMEDIATE")
            driver.execute("SAVEPOINT orchestra")
            try:
                result = work(transaction)
            except BaseException:
                if driver.in_transaction:
                    driver.execute("ROLLBACK TO orchestra")
                raise
            driver.execute("RELEASE orchestra")
        except _DRIVER_ERRORS as error:
            raise self._explain(error) from error
        # This fires just before the commit. The woken claimer then waits its turn behind it.
        sqlalchemy.event.listen(
            connection, "commit", lambda _: notify(self._fifo_folder, transaction.topics), once=True
        )
        return result

    def migrate(self, upgrade: Callable[[sqlalchemy.Connection], None]) -> None:
        engine = sqlalchemy.create_engine("sqlite://", creator=self._connect, poolclass=sqlalchemy.NullPool)
        self.write_lock.acquire(self._timeout)
        try:
            with engine.begin() as connection:
                connection.exec_driver_sql(f"PRAGMA page_size = {PAGE_BYTES}")
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                # Left to itself, the driver would commit each piece of DDL at once.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                upgrade(connection)
        except DBAPIError as error:
            raise self._explain(error.orig or error) from error
        finally:
            self.write_lock.release()

    def watch(self, topic: str | None) -> Watch:
        try:
            return FifoWatch(self._fifo_folder, topic)
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot wait for work in {self._fifo_folder}: {error.strerror}."
            ) from error

    def close(self) -> None:
        was_closed, self._closed = self._closed, True
        self._pool.close()
        if not was_closed and self._pid == os.getpid():
            self.write_lock.unshare()

    def _check_usable(self) -> None:
        if self._closed:
            raise StoreError(f"The database {self.label} was closed. Open it again.")
        if self._pid != os.getpid():
            self.write_lock = WriteLock.share(self.write_lock.path)
            self._pid = os.getpid()

    def _now(self) -> int:
        return round((self.clock or time.time)() * 1000)

    def _explain(self, error: BaseException) -> Exception:
        if isinstance(error, OverflowError | UnicodeEncodeError):
            return InvalidInput(f"A value cannot be stored: {error}.")
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return StoreError(
                f"{self.label} is corrupt, or is not a SQLite database ({error}). It was left as it is. "
                "Restore a backup, or try the sqlite3 shell's .recover on a copy."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return StoreUnavailable(
                f"Cannot write to {self.label}: the disk is full or failing ({error}). "
                "What was stored before is safe. Free some space and try again."
            )
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return StoreUnavailable(f"Another program keeps {self.label} locked. End its transaction.")
        return StoreError(f"Cannot use the database {self.label}: {error}.")


def _connect(path: str, durability: str, timeout: float) -> Connection:
    connection = sqlite3.connect(
        path, timeout=timeout, isolation_level=None, check_same_thread=False, factory=Connection
    )
    try:
        connection.execute(f"PRAGMA synchronous = {durability}")
        # On macOS a plain fsync stops at the drive's cache.
        connection.execute(f"PRAGMA fullfsync = {durability == 'full'}")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        connection.create_function("orchestra_row_number", 0, connection.next_row_number)
    except BaseException:
        connection.close()
        raise
    return connection
