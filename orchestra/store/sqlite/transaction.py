"""How SQLite spells and runs our statements."""

import json
import sqlite3
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import pysqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from orchestra.store.engine import Compiled, Counters, Row, Transaction
from orchestra.store.schema.queue import events, tasks
from orchestra.store.sql import Among, NextFencingToken, Now, Transition, among

_LIST = "(SELECT value FROM json_each({}))"


@compiles(Now, "sqlite")
def _now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    return ":now"


@compiles(Among, "sqlite")
def _among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN {_LIST.format(values)}"


def _bind_lists(parameters: dict[str, Any]) -> tuple[str, ...]:
    """Replace each list by JSON, or by its one number. Returns the names of the latter."""
    single: tuple[str, ...] = ()
    for name, value in parameters.items():
        if type(value) is list:
            if len(value) == 1 and type(value[0]) is int:
                parameters[name], single = value[0], (*single, name)
            else:
                parameters[name] = json.dumps(value)
    return single


@lru_cache(maxsize=512)
def _with_single_values(sql: str, names: tuple[str, ...]) -> str:
    """A list costs a temporary table, and most lists hold one task."""
    for name in names:
        sql = sql.replace(_LIST.format(f":{name}"), f"(:{name})")
    return sql


@compiles(NextFencingToken, "sqlite")
def _next_fencing_token(element: NextFencingToken, compiler: SQLCompiler, **options: Any) -> str:
    # Each claim writes an event, so the event counter stays ahead of all tokens, and no other is needed.
    return "((SELECT seq FROM sqlite_sequence WHERE name = 'orchestra_events') + orchestra_row_number())"


class Connection(sqlite3.Connection):
    """Counts the rows of the running transition, for `orchestra_row_number`."""

    row_number = 0

    def next_row_number(self) -> int:
        self.row_number += 1
        return self.row_number


class SqliteTransaction(Transaction):
    dialect = pysqlite.dialect(paramstyle="named")

    def _execute(self, compiled: Compiled, parameters: dict[str, Any]) -> Any:
        bound = {**compiled.constants, **parameters, "now": self._now}
        single = _bind_lists(bound)
        return self._connection.execute(_with_single_values(compiled.sql, single), bound)

    def change(self, transition: Transition, /, **parameters: Any) -> list[Row]:
        connection, parameters["now"] = self._connection, self._now
        single = _bind_lists(parameters)
        update = _statements(transition, single)[0]
        connection.row_number = 0
        rows: list[Row] = connection.execute(update.sql, update.constants | parameters).fetchall()
        if rows:
            changed = {"changed": [row[0] for row in rows]}
            _, *records = _statements(transition, single + _bind_lists(changed))
            parameters |= changed
            for sql, constants in records:
                connection.execute(sql, constants | parameters)
        return rows

    def lock(self, name: str, *, shared: bool = False) -> None:
        """There is one writer at a time, so it holds every lock already."""

    def reserve_task_seqs(self, count: int) -> Sequence[int]:
        last = self.counters().tasks
        return range(last + 1, last + 1 + count)

    def has_table(self, name: str) -> bool:
        return bool(self._connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())

    def publish_events(self) -> None:
        """Events commit in the order of their numbers."""

    def counters(self) -> Counters[int]:
        last = dict(self._connection.execute("SELECT name, seq FROM sqlite_sequence"))
        return Counters(last.get(tasks.name, 0), last.get(events.name, 0), last.get(events.name, 0))

    def set_counters(self, counters: Counters[int]) -> None:
        for table, last in ((tasks, counters.tasks), (events, max(counters.events, counters.fencing_tokens))):
            self._connection.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table.name])
            self._connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table.name, last])


@cache
def _statements(transition: Transition, single: tuple[str, ...]) -> list[Compiled]:
    update = transition.update.returning(*(tasks.c[name] for name in transition.returning))
    changed = select(*tasks.c[transition.RECORDED]).where(among(tasks.c.seq, "changed")).subquery("changed")
    compiled = map(SqliteTransaction.compile, (update, *(record(changed) for record in transition.records)))
    return [Compiled(_with_single_values(sql, single), constants) for sql, constants in compiled]
