"""The code of a pipeline's steps, leases across a sleep, entered commands, and unsent alerts."""

from alembic import op

from orchestra.migrations.columns import number, optional_texts, text

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("orchestra_tasks", text("code_hash", nullable=True))
    op.add_column("orchestra_tasks", text("holder_boot", nullable=True))
    op.add_column("orchestra_tasks", number("holder_offset", nullable=True))
    op.add_column("orchestra_prompts", number("entered_at", nullable=True))
    op.create_table(
        "orchestra_unsent_alerts",
        text("reader", primary_key=True),
        number("event_seq", primary_key=True),
        text("kind", primary_key=True),
        *map(number, ("taken_at", "tries")),
        number("due_at", nullable=True),
        *optional_texts("error", "failed_with"),
        text("alert"),
    )
