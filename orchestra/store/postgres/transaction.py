"""How PostgreSQL spells and runs our statements."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import BinaryExpression, Text, select
from sqlalchemy.dialects.postgresql import psycopg
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

from orchestra.store.engine import Compiled, Counters, Row, Transaction
from orchestra.store.postgres.notifier import notifications
from orchestra.store.postgres.session import Session
from orchestra.store.schema.queue import tasks
from orchestra.store.sql import Among, NextFencingToken, Now, Transition

_SEQUENCES = Counters("orchestra_tasks_seq_seq", "orchestra_events_published", "orchestra_fencing_tokens")

# Sequence values commit out of order, so a reader's cursor could pass an event that is yet to commit.
# Events are therefore written with negative numbers. Readers number the committed ones, one reader at a time.
_ANY_UNPUBLISHED = "SELECT 1 FROM orchestra_events WHERE seq < 0 LIMIT 1"
_PUBLISH = """
    UPDATE orchestra_events SET seq = numbered.seq
    FROM (
        SELECT draft, nextval('orchestra_events_published') AS seq
        FROM (SELECT seq AS draft FROM orchestra_events WHERE seq < 0 ORDER BY seq DESC) AS drafts
    ) AS numbered
    WHERE orchestra_events.seq = numbered.draft
"""


@compiles(Now, "postgresql")
def _now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    # Not now(), which stands still through a transaction, nor clock_timestamp(), which no index can use.
    return "coalesce(%(now)s::BIGINT, (date_part('epoch', statement_timestamp()) * 1000)::BIGINT)"


@compiles(Among, "postgresql")
def _among(element: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = element.clauses
    kind = "TEXT" if isinstance(column.type, Text) else "BIGINT"
    return f"{compiler.process(column, **options)} = ANY({compiler.process(values, **options)}::{kind}[])"


@compiles(NextFencingToken, "postgresql")
def _next_fencing_token(element: NextFencingToken, compiler: SQLCompiler, **options: Any) -> str:
    return "nextval('orchestra_fencing_tokens')"


class _Compiler(psycopg.PGCompiler_psycopg):
    def visit_in_op_binary(self, binary: BinaryExpression[Any], operator: Any, **options: Any) -> str:
        left, right = (self.process(side, **options) for side in (binary.left, binary.right))
        # As a join, a locking subquery may be run again for each row, and so take more than its LIMIT.
        return f"{left} = ANY(ARRAY{right})" if right.endswith("SKIP LOCKED)") else f"{left} IN {right}"


class _Dialect(psycopg.PGDialect_psycopg):
    statement_compiler = _Compiler


class EventsUnpublished(Exception):
    """A snapshot cannot publish events. The engine does, and then runs the reading again."""


class PostgresTransaction(Transaction):
    dialect = _Dialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]

    def __init__(
        self, connection: Any, now: int | None, *, write: bool = True, published: bool = False
    ) -> None:
        super().__init__(connection, now)
        self._write = write
        self._published = published

    def _execute(self, compiled: Compiled, parameters: dict[str, Any]) -> Any:
        return self._sql(compiled.sql, self._bound(compiled, parameters))

    def _bound(self, compiled: Compiled, parameters: dict[str, Any]) -> dict[str, Any]:
        return {**compiled.constants, **parameters, "now": self._now}

    def _sql(self, sql: str, parameters: Any = None) -> Any:
        cursor = self._connection.cursor()
        cursor.execute(sql, parameters)
        return cursor

    def change(self, transition: Transition, /, **parameters: Any) -> list[Row]:
        compiled = _as_one_statement(transition)
        if isinstance(self._connection, Session):
            notify, self.topics = notifications(self.topics), set()
            return self._connection.prepared_rows(compiled.sql, self._bound(compiled, parameters), notify)
        rows: list[Row] = self._execute(compiled, parameters).fetchall()
        return rows

    def batches(self, statement: ClauseElement, size: int = 1000) -> Iterator[list[Row]]:
        # A plain cursor would fetch all at once, and then leave the transaction idle until it is ended.
        compiled = self.compile(statement)
        with self._connection.cursor(f"orchestra_{id(statement)}") as cursor:
            cursor.execute(compiled.sql, self._bound(compiled, {}))
            while batch := cursor.fetchmany(size):
                yield batch

    def lock(self, name: str, *, shared: bool = False) -> None:
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        self._sql(f"SELECT {function}(hashtextextended(%s, 0))", [f"orchestra:{name}"])

    def reserve_task_seqs(self, count: int) -> Sequence[int]:
        reserve = f"SELECT nextval('{_SEQUENCES.tasks}') FROM generate_series(1, %s)"
        return sorted(seq for (seq,) in self._sql(reserve, [count]))

    def has_table(self, name: str) -> bool:
        return bool(self._sql("SELECT to_regclass(%s) IS NOT NULL", [name]).fetchone()[0])

    def publish_events(self) -> None:
        if self._published or not self._sql(_ANY_UNPUBLISHED).fetchone():
            return
        if not self._write:
            raise EventsUnpublished
        self.lock("events")
        self._sql(_PUBLISH)

    def counters(self) -> Counters[int]:
        return Counters(*(self._sql(f"SELECT last_value FROM {name}").fetchone()[0] for name in _SEQUENCES))

    def set_counters(self, counters: Counters[int]) -> None:
        for name, value in zip(_SEQUENCES, counters, strict=True):
            self._sql("SELECT setval(%s, %s)", [name, max(value, 1)])


@cache
def _as_one_statement(transition: Transition) -> Compiled:
    needed = tuple(dict.fromkeys((*transition.returning, *transition.RECORDED)))
    changed = transition.update.returning(*tasks.c[needed]).cte("changed")
    query = select(*(changed.c[name] for name in transition.returning))
    for number, record in enumerate(transition.records):
        query = query.add_cte(record(changed).cte(f"record_{number}"))
    return PostgresTransaction.compile(query)
