"""What the rest of Orchestra asks of a database engine."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Dialect, Table, bindparam, insert, select
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

from orchestra.clock import Clock
from orchestra.store.sql import NOW, Transition

T = TypeVar("T")
Row = tuple[Any, ...]

# Waiters also poll, in case a notification is lost or none is sent, as when a lease runs out elsewhere.
POLL_SECONDS = 2.0
_READ_CLOCK = select(NOW)


class Compiled(NamedTuple):
    sql: str
    constants: dict[str, Any]


class Counters(NamedTuple, Generic[T]):
    """The numbers that must never come again, even once their rows are purged."""

    tasks: T
    events: T
    fencing_tokens: T


def topic_tag(topic: str) -> str:
    """A short, plain name for a topic. Two that share one merely wake each other."""
    return f"{zlib.crc32(topic.encode()):08x}"


class Transaction(ABC):
    """Runs Core statements on a driver's connection.

    A statement is compiled once and remembered while it lives, so hot ones are module constants.
    That costs a quarter of what executing through SQLAlchemy does.
    """

    dialect: ClassVar[Dialect]
    _compiled: ClassVar["WeakKeyDictionary[ClauseElement, Compiled]"]

    def __init_subclass__(cls) -> None:
        cls._compiled = WeakKeyDictionary()

    def __init__(self, connection: Any, now: int | None) -> None:
        self.topics: set[str] = set()
        self._connection = connection
        self._now = now

    def rows(self, statement: ClauseElement, /, **parameters: Any) -> list[Row]:
        rows: list[Row] = self._execute(self.compile(statement), parameters).fetchall()
        return rows

    def row(self, statement: ClauseElement, /, **parameters: Any) -> Row | None:
        return next(iter(self.rows(statement, **parameters)), None)

    def values(self, statement: ClauseElement, /, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(statement, **parameters)]

    def value(self, statement: ClauseElement, /, **parameters: Any) -> Any:
        row = self.row(statement, **parameters)
        return None if row is None else row[0]

    def batches(self, statement: ClauseElement, size: int = 1000) -> Iterator[list[Row]]:
        cursor = self._execute(self.compile(statement), {})
        while batch := cursor.fetchmany(size):
            yield batch

    def run(self, statement: ClauseElement, /, **parameters: Any) -> None:
        self._execute(self.compile(statement), parameters)

    def insert(self, table: Table, *rows: Mapping[str, Any]) -> None:
        """Add rows that all have the same keys."""
        if rows:
            sql = self.compile(_insert_statement(table, tuple(rows[0]))).sql
            self._connection.cursor().executemany(sql, rows)

    def now(self) -> int:
        return self._now if self._now is not None else int(self.value(_READ_CLOCK))

    def notify(self, topic: str) -> None:
        """Wake those who watch the topic, once this transaction has committed."""
        self.topics.add(topic)

    @classmethod
    def compile(cls, statement: ClauseElement) -> Compiled:
        compiled = cls._compiled.get(statement)
        if compiled is None:
            compiler = statement.compile(dialect=cls.dialect)
            assert isinstance(compiler, SQLCompiler)
            constants = {name: bind.value for bind, name in compiler.bind_names.items() if not bind.required}
            compiled = cls._compiled[statement] = Compiled(str(compiler), constants)
        return compiled

    @abstractmethod
    def _execute(self, compiled: Compiled, parameters: dict[str, Any]) -> Any: ...

    @abstractmethod
    def change(self, transition: Transition, /, **parameters: Any) -> list[Row]:
        """Make a transition, and return the tasks that passed its guard."""

    @abstractmethod
    def lock(self, name: str, *, shared: bool = False) -> None:
        """Keep out other transactions that lock this name, until this one ends."""

    @abstractmethod
    def reserve_task_seqs(self, count: int) -> Sequence[int]:
        """Rising numbers that no task has ever had."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def publish_events(self) -> None:
        """Before reading events: give the committed ones numbers that no later event will come under."""

    @abstractmethod
    def counters(self) -> Counters[int]: ...

    @abstractmethod
    def set_counters(self, counters: Counters[int]) -> None: ...


@cache
def _insert_statement(table: Table, columns: tuple[str, ...]) -> ClauseElement:
    return insert(table).inline().values({name: bindparam(name) for name in columns})


class Watch(ABC):
    """Receives notifications from the moment it is made: make it, look at the database, then wait."""

    @abstractmethod
    def wait(self, timeout: float = POLL_SECONDS) -> bool:
        """True if notified since the last wait. False after the timeout, or POLL_SECONDS if less."""

    @abstractmethod
    def wake(self) -> None:
        """End the wait from another thread."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Engine(ABC):
    """A database. Driver errors leave it as StoreError."""

    # Safe to show: it holds no password.
    label: str
    clock: Clock | None

    @abstractmethod
    def transact(self, work: Callable[[Transaction], T], *, write: bool, eager: bool = False) -> T:
        """Run `work` in a transaction. `Database.write` and `Database.write_eagerly` give the rules."""

    @abstractmethod
    def join(self, connection: Connection, work: Callable[[Transaction], T]) -> T:
        """Run `work` inside the transaction of a user's own connection."""

    @abstractmethod
    def migrate(self, upgrade: Callable[[Connection], None]) -> None:
        """Run `upgrade` in one transaction, while no other process does."""

    @abstractmethod
    def watch(self, topic: str | None) -> Watch:
        """Listen for one topic, or for all."""

    @abstractmethod
    def close(self) -> None: ...
