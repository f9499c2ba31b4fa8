"""Inboxes, readers of the event log, and holds on a pane's keyboard."""

from alembic import op

from orchestra.migrations.columns import number, serial, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "orchestra_messages",
        serial("seq"),
        *map(text, ("recipient", "sender", "label")),
        number("at"),
        number("acked_at", nullable=True),
        number("wants_nudge"),
        number("nudged_at", nullable=True),
        text("about", nullable=True),
        text("body"),
        sqlite_autoincrement=True,
    )
    op.create_index("orchestra_messages_inbox", "orchestra_messages", ["recipient", "seq"])
    op.create_table("orchestra_cursors", text("name", primary_key=True), number("seq"))
    op.create_table(
        "orchestra_pane_holds",
        text("pane_id", primary_key=True),
        text("kind", primary_key=True),
        *map(text, ("owner", "subject")),
        number("expires_at"),
    )
