"""Callers' own shells, and the commands that were run in panes."""

from alembic import op

from orchestra.migrations.columns import number, text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "orchestra_shells", text("site", primary_key=True), text("subject", primary_key=True), text("pane_id")
    )
    op.create_table(
        "orchestra_commands",
        text("id", primary_key=True),
        *map(text, ("site", "subject", "pane_id", "state")),
        *map(number, ("shell_pid", "cursor", "started_at", "awaited_until", "handed_over", "reported")),
        number("ended_at", nullable=True),
        number("exit_code", nullable=True),
        text("note", nullable=True),
    )
    op.create_index("orchestra_commands_site", "orchestra_commands", ["site", "reported"])
