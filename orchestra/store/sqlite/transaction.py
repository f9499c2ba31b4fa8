"""How SQLite spells and runs our statements."""

import json
import sqlite3
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import pysqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from orchestra.store.engine import Compiled, Counters, Row, Transaction
from orchestra.store.schema import events, tasks
from orchestra.store.sql import Among, NextFencingToken, Now, Transition, among


@compiles(Now, "sqlite")
def _now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    return ":now"


@compiles(Among, "sqlite")
def _among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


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
        for name, value in parameters.items():
            if type(value) is list:
                bound[name] = json.dumps(value)
        return self._connection.execute(compiled.sql, bound)

    def change(self, transition: Transition, /, **parameters: Any) -> list[Row]:
        update, *records = _statements(transition)
        self._connection.row_number = 0
        rows: list[Row] = self._execute(update, parameters).fetchall()
        if rows:
            parameters["changed"] = [row[0] for row in rows]
            for record in records:
                self._execute(record, parameters)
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
def _statements(transition: Transition) -> list[Compiled]:
    update = transition.update.returning(*(tasks.c[name] for name in transition.returning))
    changed = select(tasks).where(among(tasks.c.seq, "changed")).subquery("changed")
    return [SqliteTransaction.compile(one) for one in (update, *(r(changed) for r in transition.records))]
