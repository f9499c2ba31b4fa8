"""A PostgreSQL database, shared by any number of machines."""

import contextlib
import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg
import sqlalchemy
from psycopg import errors
from sqlalchemy.exc import ArgumentError, DBAPIError

from orchestra.clock import Clock
from orchestra.errors import InvalidInput, OrchestraError, StoreError, StoreUnavailable
from orchestra.store.engine import Engine, T, Transaction, Watch
from orchestra.store.postgres.notifier import EventWatch, Listener, notifications
from orchestra.store.postgres.session import Session, keeps_its_session
from orchestra.store.postgres.transaction import EventsUnpublished, PostgresTransaction

MOST_CONNECTIONS = 10
_TRIES = 12
_BACKEND = sqlalchemy.select(sqlalchemy.func.pg_backend_pid())
# Another writer came first. Run again, the work sees what that one did.
_CLASHES = (errors.DeadlockDetected, errors.UniqueViolation, errors.SerializationFailure)
_SETTINGS = {
    # A queue's statistics are always out of date, and every hot statement has the one index that it needs.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "default_transaction_isolation": "read committed",
}
# A server that vanishes must become an error, not a wait without end.
# Keepalives only cover a connection that has nothing unacknowledged.
_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class PostgresEngine(Engine):
    def __init__(self, url: str, durability: str, clock: Clock | None, timeout: float) -> None:
        self._arguments, self.label = _parse_url(url)
        self.clock = clock
        self._timeout = timeout
        self._settings = {
            **_SETTINGS,
            "lock_timeout": str(round(timeout * 1000)),
            # The server rolls back a process that froze while it held locks.
            "idle_in_transaction_session_timeout": str(round(max(timeout, 10) * 1000)),
            **({"synchronous_commit": "off"} if durability == "normal" else {}),
        }
        # Learned by the listener, since telling a pooler's modes apart takes two connections.
        self._keeps_sessions = False
        self._closed = False
        self._begin_pool()

    def _begin_pool(self) -> None:
        self._pid = os.getpid()
        self._idle: list[Session] = []
        self._free_connections = threading.BoundedSemaphore(MOST_CONNECTIONS)
        self._listener: Listener | None = None
        self._starting = threading.Lock()

    def transact(self, work: Callable[[Transaction], T], *, write: bool, eager: bool = False) -> T:
        self._check_usable()
        if not self._free_connections.acquire(timeout=self._timeout * 2):
            raise StoreUnavailable(f"All of this process's connections to {self.label} are busy. Try again.")
        try:
            try:
                return self._retrying(lambda: self._run(work, write, eager=eager))
            except EventsUnpublished:
                self._retrying(lambda: self._run(lambda tx: tx.publish_events(), True))
                return self._retrying(lambda: self._run(work, write, published=True))
        except (psycopg.Error, UnicodeEncodeError) as error:
            raise self._explain(error) from None
        finally:
            self._free_connections.release()

    def _retrying(self, attempt: Callable[[], T]) -> T:
        for tries in range(1, _TRIES):
            try:
                return attempt()
            except _CLASHES:
                time.sleep(random.uniform(0, 0.005 * tries))
        return attempt()

    def _run(
        self, work: Callable[[Transaction], T], write: bool, published: bool = False, eager: bool = False
    ) -> T:
        while True:
            session, is_new = self._take_session()
            session.is_eager = eager
            try:
                if not write:
                    session.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                transaction = PostgresTransaction(session, self._now(), write=write, published=published)
                result = work(transaction)
                session.commit(notifications(transaction.topics))
                return result
            except psycopg.OperationalError:
                # A session that is lost before it begins dates from before the server's restart.
                if is_new or session.has_begun or not session.is_lost():
                    raise
            finally:
                if session.reset() and not self._closed:
                    self._idle.append(session)
                else:
                    session.close()

    def _take_session(self) -> tuple[Session, bool]:
        with contextlib.suppress(IndexError):
            session = self._idle.pop()
            if not (session.may_be_shared and self._keeps_sessions):
                return session, False
            session.close()
        session = Session(self._connect())
        try:
            session.configure(self._settings, self._keeps_sessions)
        except BaseException:
            session.close()
            raise
        return session, True

    def join(self, connection: sqlalchemy.Connection, work: Callable[[Transaction], T]) -> T:
        driver = connection.connection.driver_connection
        if not isinstance(driver, psycopg.Connection):
            raise InvalidInput(f"That is not a psycopg 3 connection to the queue's database, {self.label}.")

        def attempt() -> T:
            transaction = PostgresTransaction(driver, self._now())
            # Begins their transaction if the driver has not, so that ours is a savepoint in it.
            driver.execute("SELECT 1")
            with driver.transaction():
                result = work(transaction)
                for notification in notifications(transaction.topics):
                    driver.execute(notification.encode(), prepare=False)
            return result

        try:
            return self._retrying(attempt)
        except (psycopg.Error, UnicodeEncodeError) as error:
            raise self._explain(error) from None

    def migrate(self, upgrade: Callable[[sqlalchemy.Connection], None]) -> None:
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=lambda: self._connect(autocommit=False),
            poolclass=sqlalchemy.NullPool,
        )
        try:
            with engine.begin() as connection:
                PostgresTransaction(connection.connection.driver_connection, None).lock("migrations")
                upgrade(connection)
        except (DBAPIError, psycopg.Error) as error:
            raise self._explain(getattr(error, "orig", error)) from None

    def watch(self, topic: str | None) -> Watch:
        self._check_usable()
        with self._starting:
            self._listener = self._listener or Listener(self._connect, self._may_listen)
            return EventWatch(self._listener, topic)

    def _may_listen(self, connection: psycopg.Connection[Any]) -> bool:
        self._keeps_sessions = keeps_its_session(connection, self._backend)
        return self._keeps_sessions

    def _backend(self) -> int:
        return int(self.transact(lambda tx: tx.value(_BACKEND), write=False))

    def close(self) -> None:
        if not self._closed and self._pid == os.getpid():
            self._closed = True
            while self._idle:
                self._idle.pop().close()
            if self._listener:
                self._listener.close()

    def _check_usable(self) -> None:
        if self._closed:
            raise StoreError(f"The database {self.label} was closed. Open it again.")
        if self._pid != os.getpid():
            # After a fork, the connections are the parent's.
            self._inherited = self._idle
            self._begin_pool()

    def _now(self) -> int | None:
        return round(self.clock() * 1000) if self.clock else None

    def _connect(self, autocommit: bool = True) -> psycopg.Connection[Any]:
        return psycopg.connect(
            **self._arguments, autocommit=autocommit, prepare_threshold=None, client_encoding="UTF8"
        )

    def _explain(self, error: BaseException) -> OrchestraError:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, psycopg.DataError | UnicodeEncodeError):
            return InvalidInput(f"A value cannot be stored: {cause}.")
        if isinstance(error, errors.LockNotAvailable):
            return StoreUnavailable(f"Another transaction has kept rows of {self.label} locked. End it.")
        temporary = (
            psycopg.OperationalError,
            errors.IdleInTransactionSessionTimeout,
            errors.ReadOnlySqlTransaction,
        )
        if isinstance(error, temporary):
            return StoreUnavailable(f"Cannot use {self.label}: {cause}. Check the server and the URL.")
        return StoreError(f"Cannot use the database {self.label}: {cause}.")


def _parse_url(text: str) -> tuple[dict[str, Any], str]:
    """The driver's arguments, and a label without the password."""
    try:
        url = sqlalchemy.make_url(text)
        # With an unescaped @ or /, a part of the password would pass for the host or the database.
        if "@" in f"{url.host}{url.database}":
            raise ValueError
        arguments = PostgresTransaction.dialect.create_connect_args(url)[1]  # type: ignore[no-untyped-call]
    except (ArgumentError, ValueError):
        raise InvalidInput(
            "The database URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @ in the password as %40."
        ) from None
    label = url.difference_update_query(("password", "sslpassword")).render_as_string(hide_password=True)
    return {"application_name": "orchestra", **_TIMEOUTS, **arguments}, label
