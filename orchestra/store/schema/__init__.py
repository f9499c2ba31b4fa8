"""The tables as queries see them. Only migrations create them, and a test keeps the two alike.

Each area has a module beside this one.
Columns are plain integers, text and bytes, because statements run without SQLAlchemy's type processors.
Times are milliseconds since the epoch, and flags are 0 or 1.
"""

import pkgutil
from importlib import import_module
from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text

metadata = MetaData()


def all_tables() -> list[Table]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return metadata.sorted_tables


def number_column(name: str, nullable: bool = False, primary_key: bool = False) -> Column[int]:
    return Column(name, BigInteger, nullable=nullable, primary_key=primary_key)


def text_column(name: str, nullable: bool = False, primary_key: bool = False) -> Column[str]:
    return Column(name, Text, nullable=nullable, primary_key=primary_key)


def serial_column(name: str) -> Column[int]:
    return Column(name, BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def partial_index(name: str, where: Any, *columns: Any, unique: bool = False) -> Index:
    """Migrations make it, with this condition on both engines. Naming PostgreSQL would import its dialect."""
    return Index(f"orchestra_{name}", *columns, unique=unique, sqlite_where=where)


# One row. `oldest_writer` is the oldest release that may write to the schema at `revision`.
store = Table(
    "orchestra_store",
    metadata,
    text_column("id", primary_key=True),
    text_column("revision"),
    text_column("oldest_writer"),
)
