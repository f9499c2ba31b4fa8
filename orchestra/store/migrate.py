"""Checking the schema's revision on open, and upgrading it."""

import threading

from sqlalchemy import Connection, column, select, table, update

from orchestra import migrations
from orchestra.errors import StoreError
from orchestra.store.engine import Engine, Transaction
from orchestra.store.schema import store
from orchestra.version import __version__

_VERSION_TABLE = table("orchestra_alembic_version", column("version_num"))
# Alembic keeps the running migration in module globals.
_alembic = threading.Lock()


def bring_up_to_date(engine: Engine) -> None:
    revision = engine.transact(_revision, write=False)
    if revision == migrations.HEAD:
        return
    if revision is None or revision in migrations.REVISIONS:
        # Alembic takes longer to import than all the rest, so it waits until here.
        import alembic.command  # noqa: F401

        with _alembic:
            engine.migrate(_upgrade)
        return
    vouched = select(store.c.oldest_writer).where(store.c.revision == revision)
    oldest = engine.transact(lambda tx: tx.value(vouched) if tx.has_table(store.name) else None, write=False)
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
