"""Copying a store whole: to another engine, or to a file as a backup."""

import tempfile
from pathlib import Path

from sqlalchemy import delete, exists, select

from orchestra.errors import Conflict, InvalidInput
from orchestra.store.database import Database
from orchestra.store.engine import Transaction
from orchestra.store.schema import all_tables, store
from orchestra.store.schema.queue import events


def copy_store(source: Database, target: Database) -> dict[str, int]:
    """Copy one snapshot into an empty store, in one transaction. Returns how many rows each table has."""
    if source.id == target.id:
        raise Conflict(f"{target.engine.label} is this store, or a copy of it. Name an empty database.")
    return source.read(lambda reading: target.write(_copy, reading, target.engine.label))


def back_up(source: Database, path: Path) -> dict[str, int]:
    """Write a SQLite file that appears whole or not at all."""
    if path.exists():
        raise Conflict(f"{path} exists. Name a new file for the backup.")
    if not path.parent.is_dir():
        raise InvalidInput(f"The folder {path.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".orchestra-backup-") as folder:
        draft = Path(folder, "backup.db")
        target = Database(str(draft))
        try:
            counts = copy_store(source, target)
        finally:
            target.close()
        draft.chmod(0o600)
        draft.rename(path)
    return counts


def _copy(writing: Transaction, reading: Transaction, label: str) -> dict[str, int]:
    reading.publish_events()
    writing.lock("copy")
    for table in all_tables():
        if table is not store and writing.value(select(exists().select_from(table))):
            raise Conflict(f"{label} already holds Orchestra's data. Name an empty database.")
    writing.run(delete(store))
    counters = reading.counters()
    counts = {}
    for table in all_tables():
        count = 0
        for batch in reading.batches(select(table)):
            rows = [dict(zip(table.c.keys(), row, strict=True)) for row in batch]
            if table is events:
                # Those that committed since the publishing above, whose order is that of their size.
                for row in (row for row in rows if row["seq"] < 0):
                    row["seq"] = counters.events - row["seq"]
            writing.insert(table, *rows)
            count += len(rows)
        counts[table.name.removeprefix("orchestra_")] = count
    last_event = writing.value(select(events.c.seq).order_by(events.c.seq.desc()).limit(1)) or 0
    writing.set_counters(counters._replace(events=max(counters.events, last_event)))
    return counts
