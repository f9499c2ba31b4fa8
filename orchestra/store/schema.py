"""The tables as queries see them. Only migrations create them, and a test keeps the two alike.

Columns are plain integers, text and bytes, because statements run without SQLAlchemy's type processors.
Times are milliseconds since the epoch, and flags are 0 or 1.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text, and_, or_

from orchestra.store.sql import constant

metadata = MetaData()


def _number(name: str, nullable: bool = False, primary_key: bool = False) -> Column[int]:
    return Column(name, BigInteger, nullable=nullable, primary_key=primary_key)


def _text(name: str, nullable: bool = False, primary_key: bool = False) -> Column[str]:
    return Column(name, Text, nullable=nullable, primary_key=primary_key)


def _serial(name: str) -> Column[int]:
    return Column(name, BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _partial(name: str, where: Any, *columns: Any, unique: bool = False) -> Index:
    return Index(f"orchestra_{name}", *columns, unique=unique, sqlite_where=where, postgresql_where=where)


# One row. `oldest_writer` is the oldest release that may write to the schema at `revision`.
store = Table(
    "orchestra_store", metadata, _text("id", primary_key=True), _text("revision"), _text("oldest_writer")
)

tasks = Table(
    "orchestra_tasks",
    metadata,
    _serial("seq"),
    _text("id"),
    _text("queue"),
    _text("state"),
    _number("priority"),
    _number("available_at"),
    # When the clock next changes this task: the end of its delay, or of its lease.
    _number("due_at", nullable=True),
    # Dependencies that are not done yet.
    _number("blockers"),
    _number("has_dependents"),
    # What a person must give before it may start.
    _text("hold", nullable=True),
    # Its goal is paused.
    _number("paused"),
    # Every claim so far. `attempts` leaves out those that were given back.
    _number("claims"),
    _number("attempts"),
    _number("max_attempts"),
    # How many attempts a retry grants.
    _number("allowance"),
    _number("lease_ms"),
    _text("claimed_by", nullable=True),
    _number("fencing_token", nullable=True),
    _number("created_at"),
    _number("updated_at"),
    _text("goal", nullable=True),
    _text("key", nullable=True),
    # A rerun put another task under its key.
    _number("replaced"),
    _text("dedupe_key", nullable=True),
    _text("kind"),
    _text("title"),
    _text("creator", nullable=True),
    _text("authority", nullable=True),
    _text("repository", nullable=True),
    _text("head", nullable=True),
    _text("commit_id", nullable=True),
    _text("branch", nullable=True),
    # Long values come last, so that SQLite reads the others without following overflow pages.
    _text("depends_on", nullable=True),
    _text("spec", nullable=True),
    _text("error", nullable=True),
    _text("result", nullable=True),
    Column("payload", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)


def state_is(*states: str) -> Any:
    return or_(*(tasks.c.state == constant(state) for state in states))


# A partial index serves only a query that repeats its condition, so each condition has one name.
IS_LIVE = state_is("queued", "claimed")
IS_UNHELD = and_(tasks.c.hold.is_(None), tasks.c.paused == constant(0))
IS_READY = and_(state_is("queued"), tasks.c.due_at.is_(None), tasks.c.blockers == constant(0), IS_UNHELD)
IS_BLOCKED = and_(state_is("queued"), tasks.c.blockers > constant(0))
IS_TIMED = tasks.c.due_at.is_not(None)
HOLDS_KEY = and_(tasks.c.dedupe_key.is_not(None), IS_LIVE)
HAS_FAILED = state_is("failed", "dead", "cancelled")
STALLS_OTHERS = and_(
    tasks.c.has_dependents == constant(1),
    or_(HAS_FAILED, tasks.c.hold.is_not(None), tasks.c.paused == constant(1)),
)

Index("orchestra_tasks_id", tasks.c.id, unique=True)
Index("orchestra_tasks_queue", tasks.c.queue, tasks.c.seq)
_partial("tasks_ready", IS_READY, tasks.c.queue, tasks.c.priority.desc(), tasks.c.available_at, tasks.c.seq)
_partial("tasks_timed", IS_TIMED, tasks.c.queue, tasks.c.due_at)
_partial("tasks_blocked", IS_BLOCKED, tasks.c.queue)
_partial("tasks_stalling", STALLS_OTHERS, tasks.c.seq)
_partial("tasks_dedupe", HOLDS_KEY, tasks.c.queue, tasks.c.dedupe_key, unique=True)
_partial("tasks_goal", tasks.c.goal.is_not(None), tasks.c.goal, tasks.c.seq)
_partial("tasks_key", tasks.c.key.is_not(None), tasks.c.key)

dependencies = Table(
    "orchestra_dependencies",
    metadata,
    _number("parent", primary_key=True),
    _number("child", primary_key=True),
    Index("orchestra_dependencies_child", "child"),
    sqlite_with_rowid=False,
)

attempts = Table(
    "orchestra_attempts",
    metadata,
    _number("task", primary_key=True),
    _number("number", primary_key=True),
    _text("worker"),
    _number("started_at"),
    _number("ended_at", nullable=True),
    _text("outcome", nullable=True),
    _number("exit_code", nullable=True),
    _text("host", nullable=True),
    _text("log", nullable=True),
    _text("checkout", nullable=True),
    _text("start_commit", nullable=True),
    _text("saved_ref", nullable=True),
    _text("kept_tree", nullable=True),
    _text("error", nullable=True),
    # What a person or a manager said of it, when asking for a retry.
    _text("feedback", nullable=True),
    sqlite_with_rowid=False,
)

events = Table(
    "orchestra_events",
    metadata,
    _serial("seq"),
    _number("at"),
    _text("type"),
    _text("queue", nullable=True),
    _text("goal", nullable=True),
    _text("task_id", nullable=True),
    _text("state", nullable=True),
    _number("attempt", nullable=True),
    _text("detail", nullable=True),
    sqlite_autoincrement=True,
)

pauses = Table("orchestra_pauses", metadata, _text("kind", primary_key=True), _text("name", primary_key=True))

goals = Table(
    "orchestra_goals",
    metadata,
    _text("id", primary_key=True),
    _text("name"),
    _number("number"),
    _text("queue"),
    _text("host"),
    _text("directory"),
    _text("repository", nullable=True),
    _text("base_branch", nullable=True),
    _text("base_commit", nullable=True),
    _number("workers"),
    _text("notes", nullable=True),
    _text("creator", nullable=True),
    _number("created_at"),
    Index("orchestra_goals_name", "name", "number", unique=True),
)

workers = Table(
    "orchestra_workers",
    metadata,
    _text("id", primary_key=True),
    _text("name"),
    _text("queue"),
    _number("slots"),
    _text("host"),
    _number("pid"),
    _text("pane_id", nullable=True),
    _number("started_at"),
    _number("seen_at"),
    _number("expires_at"),
)

tokens = Table(
    "orchestra_tokens",
    metadata,
    _text("id", primary_key=True),
    _text("hash"),
    _text("parent", nullable=True),
    _text("subject"),
    _text("authority"),
    _number("created_at"),
    _number("expires_at", nullable=True),
    _number("revoked_at", nullable=True),
    Index("orchestra_tokens_hash", "hash", unique=True),
)

# The first reply to each `requestId`.
requests = Table(
    "orchestra_requests",
    metadata,
    _text("caller", primary_key=True),
    _text("id", primary_key=True),
    _text("tool"),
    _text("reply"),
    _number("created_at"),
)

panes = Table(
    "orchestra_panes",
    metadata,
    _text("id", primary_key=True),
    # The home whose pane host runs it: homes on several machines can share a database.
    _text("site"),
    _text("tab_id"),
    _number("position"),
    _text("label"),
    _text("subtitle", nullable=True),
    _text("color"),
    _text("command", nullable=True),
    _text("args", nullable=True),
    _text("cwd"),
    _text("shell", nullable=True),
    _text("meta"),
    _text("opener"),
    _text("token_id"),
    # The queue that it serves, if it holds a runner.
    _text("queue", nullable=True),
    # Its runner has not left of its own accord. If it has exited all the same, it crashed.
    _number("on_duty"),
    _number("restarts"),
    _number("created_at"),
    _number("closed_at", nullable=True),
    Index("orchestra_panes_site", "site", "closed_at"),
)

tabs = Table(
    "orchestra_tabs",
    metadata,
    _text("id", primary_key=True),
    _text("site"),
    _number("window_id"),
    _number("position"),
    _text("title"),
    _text("color", nullable=True),
    _text("layout"),
    _number("active"),
)
