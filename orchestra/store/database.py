"""Opening a database, and running work in its transactions."""

from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, Literal, ParamSpec

from sqlalchemy import Connection, select

from orchestra.clock import Clock
from orchestra.errors import InvalidInput, StoreError
from orchestra.store.engine import Engine, T, Transaction, Watch
from orchestra.store.migrate import bring_up_to_date
from orchestra.store.schema import store
from orchestra.store.sqlite.engine import SqliteEngine

P = ParamSpec("P")
Durability = Literal["full", "normal"]

LOCK_TIMEOUT = 15.0
_STORE_ID = select(store.c.id)


class Database:
    def __init__(
        self,
        address: str,
        durability: Durability = "full",
        clock: Clock | None = None,
        lock_timeout: float = LOCK_TIMEOUT,
    ) -> None:
        if durability not in ("full", "normal"):
            raise InvalidInput(f"durability is 'full' or 'normal', not {durability!r}.")
        self.engine = _engine_for(address, durability, clock, lock_timeout)
        try:
            bring_up_to_date(self.engine)
            self.id: str = self.read(store_id)
        except BaseException:
            self.engine.close()
            raise

    def read(self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work` on one consistent snapshot."""
        return self.engine.transact(lambda tx: work(tx, *args, **kwargs), write=False)

    def write(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` whole or not at all. It may be run again, so it must do nothing outside the database."""
        return self.engine.transact(lambda tx: work(tx, *args, **kwargs), write=True)

    def write_eagerly(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`write`, for work that opens with a transition which is whole by itself, such as a claim.

        PostgreSQL commits that one at once, which saves a round trip. A later failure does not undo it.
        """
        return self.engine.transact(lambda tx: work(tx, *args, **kwargs), write=True, eager=True)

    def write_on(self, connection: Connection, work: Callable[[Transaction], T]) -> T:
        """Run `work` in the transaction of a user's connection, to commit or roll back with it."""

        def checked(tx: Transaction) -> T:
            if not tx.has_table(store.name) or store_id(tx) != self.id:
                raise InvalidInput(f"That connection is not to the queue's database, {self.engine.label}.")
            return work(tx)

        if not connection.in_transaction():
            connection.begin()
        return self.engine.join(connection, checked)

    def watch(self, topic: str | None = None) -> Watch:
        return self.engine.watch(topic)

    @property
    def write_lock(self) -> Path | None:
        """The file whose holder keeps all other writers out, where the engine has one."""
        return self.engine.write_lock.path if isinstance(self.engine, SqliteEngine) else None

    def close(self) -> None:
        self.engine.close()


def store_id(tx: Transaction) -> str:
    return str(tx.value(_STORE_ID))


def _engine_for(address: str, durability: Durability, clock: Clock | None, lock_timeout: float) -> Engine:
    scheme, is_url, _ = address.partition("://")
    if not is_url:
        return SqliteEngine(Path(address), durability, clock, lock_timeout)
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise InvalidInput(
            f"{scheme!r} databases are not supported. Give a file's path, or a postgresql:// URL."
        )
    try:
        from orchestra.store.postgres.engine import PostgresEngine
    except ImportError as error:
        raise StoreError(
            "PostgreSQL needs its driver. Install Orchestra with the extra `postgres`."
        ) from error
    return PostgresEngine(address, durability, clock, lock_timeout)
