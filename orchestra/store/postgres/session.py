"""One of our own connections, and the two things for which psycopg's cursors are too slow.

A round trip costs more than a transition's work. So a transition goes straight to libpq, and takes its
transaction's BEGIN and its notifications so far along.
"""

import contextlib
import re
import select
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import psycopg
from psycopg import abc, errors, pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq.abc import PGresult

from orchestra.store.engine import Row

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_PLACEHOLDER = re.compile(r"%\((\w+)\)s|%%")
_SUCCESSES = (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK, pq.ExecStatus.PIPELINE_SYNC)
# Of the test in `keeps_its_session`. A busy pooler may pass one round by chance, but not this many.
_ROUNDS = 20


class _Prepared(NamedTuple):
    name: bytes
    sql: bytes
    parameters: list[str]
    transformer: abc.Transformer


class Session:
    """Writes begin with their first statement.

    A pooler may lend the server's session to another program between our transactions. While it may,
    nothing outlasts a transaction: its settings are local, and no statement stays prepared.
    """

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.has_begun = False
        # Until a transaction begins, a transition commits by itself.
        self.is_eager = False
        self.may_be_shared = False
        self._local_settings: list[str] = []
        self._connection = connection
        self._libpq = connection.pgconn
        self._prepared: dict[str, _Prepared] = {}

    def configure(self, settings: Mapping[str, str], is_known_ours: bool) -> None:
        self.may_be_shared = not is_known_ours and _is_pooled(self._connection)
        calls = (f"set_config('{name}', '{value}', {self.may_be_shared})" for name, value in settings.items())
        setting = f"SELECT {', '.join(calls)}"
        if self.may_be_shared:
            self._local_settings = [setting]
        else:
            self.command(setting.encode())
            self._connection.prepare_threshold = 2

    def begin(self, sql: str = _BEGIN) -> None:
        if not self.has_begun:
            self.command(";".join([sql, *self._local_settings]).encode())
            self.has_begun = True

    def cursor(self, name: str = "") -> Any:
        self.begin()
        return self._connection.cursor(name)

    def command(self, sql: bytes) -> None:
        """For what has no parameters, and no rows that we want."""
        self._check(self._libpq.exec_(sql))

    def prepared_rows(self, sql: str, parameters: dict[str, Any], commands: list[str]) -> list[Row]:
        """`commands` go first. The statement stays prepared for good, so it must be one of a few."""
        name, numbered, order, transformer = self._prepared.get(sql) or self._prepare(sql)
        values = [_plain(parameters[parameter]) for parameter in order]
        dumped = transformer.dump_sequence(values, [PyFormat.TEXT] * len(values))
        libpq = self._libpq
        libpq.enter_pipeline_mode()
        if begins := not self.has_begun and (self.may_be_shared or not self.is_eager):
            commands = [_BEGIN, *self._local_settings, *commands]
        for command in commands:
            libpq.send_query_params(command.encode(), None)
        if self.may_be_shared:
            libpq.send_query_params(numbered, dumped)
        else:
            libpq.send_query_prepared(name, dumped)
        libpq.pipeline_sync()
        self._flush()
        for _ in commands:
            self._check(self._next_result())
        self.has_begun |= begins
        result = self._next_result()
        if result.status not in _SUCCESSES:
            # If the server is hanging up, this result says why and nothing more comes.
            with contextlib.suppress(psycopg.OperationalError):
                self._leave_pipeline()
            raise self._error(result)
        self._leave_pipeline()
        transformer.set_pgresult(result, set_loaders=transformer.pgresult is None)
        return transformer.load_rows(0, result.ntuples, tuple)

    def commit(self, commands: list[str]) -> None:
        if self._libpq.transaction_status == pq.TransactionStatus.INERROR:
            # The server would take COMMIT for ROLLBACK, and report success.
            raise errors.InFailedSqlTransaction("a statement failed, so nothing was committed")
        if sql := ";".join([*commands, "COMMIT"] if self.has_begun else commands):
            self.command(sql.encode())

    def is_lost(self) -> bool:
        # A pipeline is left unfinished only by a server that hangs up, or by an interrupt.
        return self._connection.closed or bool(self._libpq.pipeline_status)

    def reset(self) -> bool:
        """Roll back what is unfinished. False if the connection is of no more use."""
        self.has_begun = self.is_eager = False
        if self.is_lost():
            return False
        if self._libpq.transaction_status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
            self._libpq.exec_(b"ROLLBACK")
        return self._libpq.transaction_status == pq.TransactionStatus.IDLE

    def close(self) -> None:
        self._connection.close()

    def _prepare(self, sql: str) -> _Prepared:
        order = list(dict.fromkeys(filter(None, _PLACEHOLDER.findall(sql))))
        numbered = _PLACEHOLDER.sub(lambda found: f"${order.index(found[1]) + 1}" if found[1] else "%", sql)
        name = f"orchestra_{len(self._prepared)}".encode()
        if not self.may_be_shared:
            self._check(self._libpq.prepare(name, numbered.encode()))
        prepared = self._prepared[sql] = _Prepared(
            name, numbered.encode(), order, Transformer(self._connection)
        )
        return prepared

    def _flush(self) -> None:
        while self._libpq.flush():
            self._receive(select.POLLIN | select.POLLOUT)

    def _next_result(self) -> PGresult:
        # Between the results of two statements comes one None.
        for _ in range(2):
            while self._libpq.is_busy():
                self._receive(select.POLLIN)
            if result := self._libpq.get_result():
                return result
        raise psycopg.OperationalError(self._libpq.get_error_message())

    def _leave_pipeline(self) -> None:
        # A transition that commits by itself does so here, after its rows.
        self._check(self._next_result())
        self._libpq.exit_pipeline_mode()

    def _receive(self, events: int) -> None:
        poller = select.poll()
        poller.register(self._libpq.socket, events)
        poller.poll()
        self._libpq.consume_input()

    def _check(self, result: PGresult) -> None:
        if result.status not in _SUCCESSES:
            raise self._error(result)

    def _error(self, result: PGresult) -> psycopg.Error:
        error = errors.error_from_result(result)
        return error if error.sqlstate else psycopg.OperationalError(self._libpq.get_error_message())


def _plain(value: Any) -> Any:
    """psycopg writes lists element by element, in Python."""
    if type(value) is list and all(type(one) is int for one in value):
        return f"{{{','.join(map(str, value))}}}"
    return value


def _backend(connection: psycopg.Connection[Any]) -> int:
    """The server's process that answers now."""
    ((pid,),) = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()
    return int(pid)


def _is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """A pooler greets its client with a pid that it has made up."""
    return _backend(connection) != connection.info.backend_pid


def keeps_its_session(connection: psycopg.Connection[Any], other_backend: Callable[[], int]) -> bool:
    """False behind a pooler in transaction mode, where a client's backend changes or is shared."""
    if not _is_pooled(connection):
        return True
    ours, others = set(), set()
    for _ in range(_ROUNDS):
        ours |= {_backend(connection), _backend(connection)}
        others.add(other_backend())
        if len(ours) > 1 or ours & others:
            return False
    return True
