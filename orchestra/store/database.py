"""Opening a database, upgrading its schema, and running work in its transactions."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, Literal, ParamSpec

from sqlalchemy import Connection, column, select, table, update

from orchestra import migrations
from orchestra.clock import Clock
from orchestra.errors import InvalidInput, StoreError
from orchestra.store.engine import Engine, T, Transaction, Watch
from orchestra.store.schema import store
from orchestra.store.sqlite.engine import SqliteEngine
from orchestra.version import __version__

P = ParamSpec("P")
Durability = Literal["full", "normal"]

LOCK_TIMEOUT = 15.0
_STORE_ID = select(store.c.id)
_VERSION_TABLE = table("orchestra_alembic_version", column("version_num"))
# Alembic keeps the running migration in module globals.
_alembic = threading.Lock()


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
            _bring_up_to_date(self.engine)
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


def _bring_up_to_date(engine: Engine) -> None:
    revision = engine.transact(_revision, write=False)
    if revision == migrations.HEAD:
        return
    if revision is None or revision in migrations.REVISIONS:
        # Alembic takes longer to import than all the rest, so it waits until here.
        import alembic.command  # noqa: F401

        with _alembic:
            engine.migrate(_upgrade)
        return
    oldest_writer = select(store.c.oldest_writer).where(store.c.revision == revision)
    oldest = engine.transact(
        lambda tx: tx.value(oldest_writer) if tx.has_table(store.name) else None, write=False
    )
    if oldest is None or _release(oldest) > _release(__version__):
        needed = f"Orchestra {oldest} or later" if oldest else "a newer version of Orchestra"
        raise StoreError(
            f"The database {engine.label} has schema revision {revision}, which needs {needed}; "
            f"this is {__version__}. It was left as it is. Upgrade Orchestra, or use another database."
        )


def _revision(tx: Transaction) -> str | None:
    return tx.value(select(_VERSION_TABLE)) if tx.has_table(_VERSION_TABLE.name) else None


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdecimal())


def _upgrade(connection: Connection) -> None:
    from alembic.command import upgrade
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(migrations.FOLDER).replace("%", "%%"))
    upgrade(config, migrations.HEAD)
    connection.execute(update(store).values(revision=migrations.HEAD))
