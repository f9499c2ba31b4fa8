"""Tasks, with their dependencies, attempts, events and goals, and the workers that serve queues."""

from typing import Any

from sqlalchemy import Column, Index, LargeBinary, Table, and_, or_

from orchestra.store.schema import metadata, number_column, partial_index, serial_column, text_column
from orchestra.store.sql import constant, text

tasks = Table(
    "orchestra_tasks",
    metadata,
    serial_column("seq"),
    text_column("id"),
    text_column("queue"),
    text_column("state"),
    number_column("priority"),
    number_column("available_at"),
    # When the clock next changes this task: the end of its delay, or of its lease.
    number_column("due_at", nullable=True),
    # Dependencies that are not done yet.
    number_column("blockers"),
    number_column("has_dependents"),
    # What a person must give before it may start.
    text_column("hold", nullable=True),
    # Its goal is paused.
    number_column("paused"),
    # Every claim so far. `attempts` leaves out those that were given back.
    number_column("claims"),
    number_column("attempts"),
    number_column("max_attempts"),
    # How many attempts a retry grants.
    number_column("allowance"),
    number_column("lease_ms"),
    text_column("claimed_by", nullable=True),
    number_column("fencing_token", nullable=True),
    number_column("created_at"),
    number_column("updated_at"),
    text_column("goal", nullable=True),
    text_column("key", nullable=True),
    # A rerun put another task under its key.
    number_column("replaced"),
    text_column("dedupe_key", nullable=True),
    text_column("kind"),
    text_column("title"),
    text_column("creator", nullable=True),
    text_column("authority", nullable=True),
    text_column("repository", nullable=True),
    text_column("head", nullable=True),
    text_column("commit_id", nullable=True),
    text_column("branch", nullable=True),
    # Long values come last, so that SQLite reads the others without following overflow pages.
    text_column("depends_on", nullable=True),
    text_column("spec", nullable=True),
    text_column("error", nullable=True),
    text_column("result", nullable=True),
    Column("payload", LargeBinary, nullable=False),
    # The budget's scope, or "cooldown", that a worker set it aside for.
    text_column("held_by", nullable=True),
    # The budget scopes that it inherits from its creator, one a line.
    text_column("payers", nullable=True),
    # Its `claims` at its last retry. Retry limits count from there.
    number_column("retried_after", nullable=True),
    # Of a pipeline's function: the code that its result comes from.
    text_column("code_hash", nullable=True),
    # The machine that last renewed its lease, and that machine's clock offset then.
    text_column("holder_boot", nullable=True),
    number_column("holder_offset", nullable=True),
    # The `seq` of the task that a redo put in its place.
    number_column("replaced_by", nullable=True),
    sqlite_autoincrement=True,
)


def state_is(*states: str) -> Any:
    return or_(*(tasks.c.state == constant(state) for state in states))


# A partial index serves only a query that repeats its condition, so each condition has one name.
IS_LIVE = state_is("queued", "claimed")
IS_UNHELD = and_(tasks.c.hold.is_(None), tasks.c.paused == constant(0))
IS_READY = and_(state_is("queued"), tasks.c.due_at.is_(None), tasks.c.blockers == constant(0), IS_UNHELD)
IS_BLOCKED = and_(state_is("queued"), tasks.c.blockers > constant(0))
IS_HELD = or_(tasks.c.hold.is_not(None), tasks.c.held_by.is_not(None))
IS_TIMED = tasks.c.due_at.is_not(None)
HOLDS_KEY = and_(tasks.c.dedupe_key.is_not(None), IS_LIVE)
HAS_FAILED = state_is("failed", "dead", "cancelled")
STALLS_OTHERS = and_(
    tasks.c.has_dependents == constant(1),
    or_(HAS_FAILED, tasks.c.hold.is_not(None), tasks.c.paused == constant(1)),
)
IS_INACTIVE = or_(HAS_FAILED, tasks.c.paused == constant(1), tasks.c.replaced == constant(1))
IS_CURRENT = tasks.c.replaced == constant(0)
IN_QUEUE = tasks.c.queue == text("queue_name")

Index("orchestra_tasks_id", tasks.c.id, unique=True)
Index("orchestra_tasks_queue", tasks.c.queue, tasks.c.seq)
partial_index(
    "tasks_ready", IS_READY, tasks.c.queue, tasks.c.priority.desc(), tasks.c.available_at, tasks.c.seq
)
partial_index("tasks_timed", IS_TIMED, tasks.c.queue, tasks.c.due_at)
partial_index("tasks_blocked", IS_BLOCKED, tasks.c.queue)
partial_index("tasks_held", IS_HELD, tasks.c.queue, tasks.c.seq)
partial_index("tasks_stalling", STALLS_OTHERS, tasks.c.seq)
partial_index("tasks_inactive", IS_INACTIVE, tasks.c.queue, tasks.c.seq)
partial_index("tasks_dedupe", HOLDS_KEY, tasks.c.queue, tasks.c.dedupe_key, unique=True)
partial_index("tasks_goal", tasks.c.goal.is_not(None), tasks.c.goal, tasks.c.seq)
partial_index("tasks_key", tasks.c.key.is_not(None), tasks.c.key)
# An entry of an index in PostgreSQL has room for two of our longest names, but not for three.
partial_index("tasks_creator", tasks.c.creator.is_not(None), tasks.c.creator, tasks.c.seq)

dependencies = Table(
    "orchestra_dependencies",
    metadata,
    number_column("parent", primary_key=True),
    number_column("child", primary_key=True),
    Index("orchestra_dependencies_child", "child"),
    sqlite_with_rowid=False,
)

attempts = Table(
    "orchestra_attempts",
    metadata,
    number_column("task", primary_key=True),
    number_column("number", primary_key=True),
    text_column("worker"),
    number_column("started_at"),
    number_column("ended_at", nullable=True),
    text_column("outcome", nullable=True),
    number_column("exit_code", nullable=True),
    text_column("host", nullable=True),
    text_column("log", nullable=True),
    text_column("checkout", nullable=True),
    text_column("start_commit", nullable=True),
    text_column("saved_ref", nullable=True),
    text_column("kept_tree", nullable=True),
    text_column("error", nullable=True),
    # What a person or a manager said of it, when asking for a retry.
    text_column("feedback", nullable=True),
    *(text_column(name, nullable=True) for name in ("agent", "account", "model", "conversation_id")),
    text_column("passed_check", nullable=True),
    # These two hold one item a line.
    text_column("denied", nullable=True),
    text_column("edited_tests", nullable=True),
    *(number_column(name, nullable=True) for name in ("files", "insertions", "deletions")),
    number_column("tokens", nullable=True),
    number_column("microdollars", nullable=True),
    # The day that its agent started on, if it did.
    number_column("charged_on", nullable=True),
    # As JSON: the task's own, with what its worker and its repository added.
    text_column("options", nullable=True),
    # "flaky" or "accepted-red", if its check did not simply pass.
    text_column("check_note", nullable=True),
    # Its cost was worked out from prices, and not reported by its agent.
    number_column("is_estimate", nullable=True),
    *(text_column(name, nullable=True) for name in ("reviewer", "review_verdict", "review_summary")),
    # As JSON: what an ACP agent last reported for its whole conversation.
    text_column("conversation_totals", nullable=True),
    sqlite_with_rowid=False,
)

events = Table(
    "orchestra_events",
    metadata,
    serial_column("seq"),
    number_column("at"),
    text_column("type"),
    text_column("queue", nullable=True),
    text_column("goal", nullable=True),
    text_column("task_id", nullable=True),
    text_column("state", nullable=True),
    number_column("attempt", nullable=True),
    text_column("detail", nullable=True),
    sqlite_autoincrement=True,
)

pauses = Table(
    "orchestra_pauses", metadata, text_column("kind", primary_key=True), text_column("name", primary_key=True)
)

goals = Table(
    "orchestra_goals",
    metadata,
    text_column("id", primary_key=True),
    text_column("name"),
    number_column("number"),
    text_column("queue"),
    text_column("host"),
    text_column("directory"),
    text_column("repository", nullable=True),
    text_column("base_branch", nullable=True),
    text_column("base_commit", nullable=True),
    number_column("workers"),
    text_column("notes", nullable=True),
    text_column("creator", nullable=True),
    number_column("created_at"),
    # The path of a plan that has no name. Empty for any other, and null until a plan adopts an older goal.
    text_column("plan", nullable=True),
    Index("orchestra_goals_name", "name", "number", unique=True),
)

workers = Table(
    "orchestra_workers",
    metadata,
    text_column("id", primary_key=True),
    text_column("name"),
    text_column("queue"),
    number_column("slots"),
    text_column("host"),
    number_column("pid"),
    text_column("pane_id", nullable=True),
    number_column("started_at"),
    number_column("seen_at"),
    number_column("expires_at"),
)

# The workers that claim nothing for lack of disk space, so that any machine can say why.
low_disks = Table(
    "orchestra_low_disks", metadata, text_column("worker", primary_key=True), text_column("reason")
)
