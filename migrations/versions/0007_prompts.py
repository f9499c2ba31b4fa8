"""Prompts that wait for an agent in a pane."""

from alembic import op

from orchestra.migrations.columns import number, optional_texts, serial, text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "orchestra_prompts",
        serial("seq"),
        *map(text, ("site", "conversation", "sender", "authority")),
        *optional_texts("token_id", "allowlist"),
        number("tries"),
        number("typed_at", nullable=True),
        number("transcript_cursor"),
        text("text"),
        sqlite_autoincrement=True,
    )
