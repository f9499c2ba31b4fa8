"""The few pieces of SQL that engines spell differently. Each engine's module says how."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, FromClause, Insert, Text, Update, bindparam, literal_column
from sqlalchemy.sql.functions import FunctionElement


class Now(FunctionElement[int]):
    """The store's clock, in milliseconds."""

    type = BigInteger()
    inherit_cache = True


class NextFencingToken(FunctionElement[int]):
    """A number above every token so far, and another for each row."""

    type = BigInteger()
    inherit_cache = True


class Among(FunctionElement[bool]):
    """`column IN list`, with the list as one parameter, so that the statement compiles once."""

    inherit_cache = True


NOW = Now()


def among(column: ColumnElement[Any], parameter: str) -> Among:
    return Among(column, bindparam(parameter))


def constant(value: str | int) -> ColumnElement[Any]:
    """One of our own words or numbers, written into the SQL. A parameter would hide it from the planner."""
    return literal_column(f"'{value}'", Text) if isinstance(value, str) else literal_column(f"{value}")


def number(parameter: str) -> ColumnElement[int]:
    return bindparam(parameter, type_=BigInteger)


def text(parameter: str) -> ColumnElement[str]:
    return bindparam(parameter, type_=Text)


class Transition:
    """One guarded UPDATE of tasks, and the history that must be written with it.

    Each of `records` is given the changed rows, as `RECORDED`, and returns a statement. PostgreSQL runs it
    all as one. `returning` names the columns that the caller gets, and begins with `seq`.
    """

    RECORDED = ("seq", "id", "queue", "goal", "state", "claims", "claimed_by")

    def __init__(
        self, update: Update, returning: tuple[str, ...], *records: Callable[[FromClause], Insert | Update]
    ) -> None:
        self.update = update
        self.returning = returning
        self.records = records
