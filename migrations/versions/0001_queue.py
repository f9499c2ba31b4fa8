"""The queue, its goals and workers, and panes with their tokens."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

from orchestra.migrations.columns import number, optional_texts, serial, text

revision = "0001"
down_revision = None


def task_index(name: str, columns: list[Any], where: str, unique: bool = False) -> None:
    op.create_index(
        f"orchestra_tasks_{name}",
        "orchestra_tasks",
        columns,
        unique=unique,
        sqlite_where=sa.text(where),
        postgresql_where=sa.text(where),
    )


def upgrade() -> None:
    store = op.create_table(
        "orchestra_store", text("id", primary_key=True), text("revision"), text("oldest_writer")
    )
    op.bulk_insert(store, [{"id": secrets.token_hex(16), "revision": revision, "oldest_writer": "0.1.0"}])
    create_tasks()
    create_history()
    create_goals_and_workers()
    create_panes()
    if op.get_bind().dialect.name == "postgresql":
        op.execute("CREATE SEQUENCE orchestra_fencing_tokens OWNED BY orchestra_tasks.fencing_token")
        op.execute("CREATE SEQUENCE orchestra_events_published OWNED BY orchestra_events.at")
        op.execute("ALTER TABLE orchestra_events ALTER seq SET DEFAULT -nextval('orchestra_events_seq_seq')")


def create_tasks() -> None:
    op.create_table(
        "orchestra_tasks",
        serial("seq"),
        *map(text, ("id", "queue", "state")),
        *map(number, ("priority", "available_at")),
        number("due_at", nullable=True),
        *map(number, ("blockers", "has_dependents")),
        text("hold", nullable=True),
        *map(number, ("paused", "claims", "attempts", "max_attempts", "allowance", "lease_ms")),
        text("claimed_by", nullable=True),
        number("fencing_token", nullable=True),
        *map(number, ("created_at", "updated_at")),
        *optional_texts("goal", "key"),
        number("replaced"),
        text("dedupe_key", nullable=True),
        *map(text, ("kind", "title")),
        *optional_texts("creator", "authority", "repository", "head", "commit_id", "branch"),
        *optional_texts("depends_on", "spec", "error", "result"),
        sa.Column("payload", sa.LargeBinary, nullable=False),
        sa.CheckConstraint(
            "state = 'queued'"
            " OR (state = 'claimed' AND due_at IS NOT NULL AND fencing_token IS NOT NULL AND blockers = 0)"
            " OR (due_at IS NULL AND"
            " (state = 'done' OR state = 'failed' OR state = 'dead' OR state = 'cancelled'))",
            name="orchestra_tasks_state",
        ),
        sa.CheckConstraint("blockers >= 0", name="orchestra_tasks_blockers"),
        sqlite_autoincrement=True,
    )
    op.create_index("orchestra_tasks_id", "orchestra_tasks", ["id"], unique=True)
    op.create_index("orchestra_tasks_queue", "orchestra_tasks", ["queue", "seq"])
    task_index(
        "ready",
        ["queue", sa.text("priority DESC"), "available_at", "seq"],
        "state = 'queued' AND due_at IS NULL AND blockers = 0 AND hold IS NULL AND paused = 0",
    )
    task_index("timed", ["queue", "due_at"], "due_at IS NOT NULL")
    task_index("blocked", ["queue"], "state = 'queued' AND blockers > 0")
    task_index(
        "stalling",
        ["seq"],
        "has_dependents = 1 AND"
        " (state = 'failed' OR state = 'dead' OR state = 'cancelled' OR hold IS NOT NULL OR paused = 1)",
    )
    task_index(
        "dedupe",
        ["queue", "dedupe_key"],
        "dedupe_key IS NOT NULL AND (state = 'queued' OR state = 'claimed')",
        unique=True,
    )
    task_index("goal", ["goal", "seq"], "goal IS NOT NULL")
    task_index("key", ["key"], '"key" IS NOT NULL')
    op.create_table(
        "orchestra_dependencies",
        number("parent", primary_key=True),
        number("child", primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_index("orchestra_dependencies_child", "orchestra_dependencies", ["child"])
    op.create_table("orchestra_pauses", text("kind", primary_key=True), text("name", primary_key=True))


def create_history() -> None:
    op.create_table(
        "orchestra_attempts",
        number("task", primary_key=True),
        number("number", primary_key=True),
        text("worker"),
        number("started_at"),
        number("ended_at", nullable=True),
        text("outcome", nullable=True),
        number("exit_code", nullable=True),
        *optional_texts("host", "log", "checkout", "start_commit", "saved_ref", "kept_tree"),
        *optional_texts("error", "feedback"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "orchestra_events",
        serial("seq"),
        number("at"),
        text("type"),
        *optional_texts("queue", "goal", "task_id", "state"),
        number("attempt", nullable=True),
        text("detail", nullable=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "orchestra_requests",
        text("caller", primary_key=True),
        text("id", primary_key=True),
        *map(text, ("tool", "reply")),
        number("created_at"),
    )


def create_goals_and_workers() -> None:
    op.create_table(
        "orchestra_goals",
        text("id", primary_key=True),
        text("name"),
        number("number"),
        *map(text, ("queue", "host", "directory")),
        *optional_texts("repository", "base_branch", "base_commit"),
        number("workers"),
        *optional_texts("notes", "creator"),
        number("created_at"),
    )
    op.create_index("orchestra_goals_name", "orchestra_goals", ["name", "number"], unique=True)
    op.create_table(
        "orchestra_workers",
        text("id", primary_key=True),
        *map(text, ("name", "queue")),
        number("slots"),
        text("host"),
        number("pid"),
        text("pane_id", nullable=True),
        *map(number, ("started_at", "seen_at", "expires_at")),
    )


def create_panes() -> None:
    op.create_table(
        "orchestra_tokens",
        text("id", primary_key=True),
        text("hash"),
        text("parent", nullable=True),
        *map(text, ("subject", "issuer", "authority")),
        number("created_at"),
        number("expires_at", nullable=True),
        number("revoked_at", nullable=True),
    )
    op.create_index("orchestra_tokens_hash", "orchestra_tokens", ["hash"], unique=True)
    op.create_table(
        "orchestra_tabs",
        text("id", primary_key=True),
        text("site"),
        *map(number, ("window_id", "position")),
        text("title"),
        text("color", nullable=True),
        text("layout"),
        number("active"),
    )
    op.create_table(
        "orchestra_panes",
        text("id", primary_key=True),
        *map(text, ("site", "tab_id")),
        number("position"),
        *map(text, ("label", "first_label")),
        text("subtitle", nullable=True),
        text("color"),
        *optional_texts("command", "args"),
        text("cwd"),
        text("shell", nullable=True),
        *map(text, ("meta", "parent", "token_id")),
        *optional_texts("handed_token", "queue"),
        *map(number, ("on_duty", "restarts", "created_at")),
        number("closed_at", nullable=True),
    )
    op.create_index("orchestra_panes_site", "orchestra_panes", ["site", "closed_at"])
