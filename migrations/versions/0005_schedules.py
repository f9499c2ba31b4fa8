"""Schedules."""

from alembic import op

from orchestra.migrations.columns import number, optional_texts, text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "orchestra_schedules",
        text("id", primary_key=True),
        text("name"),
        *optional_texts("cron", "zone"),
        number("every_ms", nullable=True),
        *map(text, ("overlap", "queue")),
        *optional_texts("payload", "plan", "directory", "site"),
        number("workers"),
        text("creator"),
        text("token_id", nullable=True),
        number("next_at"),
        number("last_at", nullable=True),
        *optional_texts("last_outcome", "last_error", "made"),
        number("unstaffed"),
    )
    op.create_index("orchestra_schedules_name", "orchestra_schedules", ["name"], unique=True)
