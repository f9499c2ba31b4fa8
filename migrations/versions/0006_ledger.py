"""Agents' runs, budgets and spend, cool-downs, questions and statuses."""

import sqlalchemy as sa
from alembic import op

from orchestra.migrations.columns import number, optional_texts, serial, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for column in optional_texts("held_by", "payers"):
        op.add_column("orchestra_tasks", column)
    op.add_column("orchestra_tasks", number("retried_after", nullable=True))
    held = sa.text("hold IS NOT NULL OR held_by IS NOT NULL")
    op.create_index(
        "orchestra_tasks_held", "orchestra_tasks", ["queue", "seq"], sqlite_where=held, postgresql_where=held
    )
    texts = ("agent", "account", "model", "conversation_id", "passed_check", "denied", "edited_tests")
    for column in optional_texts(*texts):
        op.add_column("orchestra_attempts", column)
    for name in ("files", "insertions", "deletions", "tokens", "microdollars", "charged_on"):
        op.add_column("orchestra_attempts", number(name, nullable=True))
    op.create_table(
        "orchestra_budgets",
        text("scope", primary_key=True),
        number("microdollars", nullable=True),
        number("tokens", nullable=True),
        text("planned", nullable=True),
    )
    op.create_table(
        "orchestra_spend",
        text("scope", primary_key=True),
        number("day", primary_key=True),
        *map(number, ("microdollars", "tokens", "runs", "unpriced_runs")),
    )
    op.create_table(
        "orchestra_cooldowns",
        *(text(name, primary_key=True) for name in ("host", "agent", "account")),
        text("cause"),
        number("until"),
    )
    op.create_table("orchestra_base_checks", text("digest", primary_key=True), text("finding"))
    op.create_table(
        "orchestra_questions",
        serial("seq"),
        *map(number, ("task", "attempt", "asked_at", "for_person", "heard")),
        text("answered_by", nullable=True),
        text("question"),
        text("answer", nullable=True),
        sqlite_autoincrement=True,
    )
    op.create_index("orchestra_questions_task", "orchestra_questions", ["task"])
    op.create_table(
        "orchestra_statuses",
        text("subject", primary_key=True),
        text("key", primary_key=True),
        text("text"),
        number("percent", nullable=True),
        number("at"),
    )
