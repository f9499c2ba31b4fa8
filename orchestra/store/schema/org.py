"""Tokens, mail, and what makes calls and notices happen once."""

from sqlalchemy import Index, Table

from orchestra.store.schema import metadata, number_column, serial_column, text_column

tokens = Table(
    "orchestra_tokens",
    metadata,
    text_column("id", primary_key=True),
    text_column("hash"),
    text_column("parent", nullable=True),
    text_column("subject"),
    text_column("issuer"),
    text_column("authority"),
    number_column("created_at"),
    number_column("expires_at", nullable=True),
    number_column("revoked_at", nullable=True),
    Index("orchestra_tokens_hash", "hash", unique=True),
)

# The first reply to each `requestId`.
requests = Table(
    "orchestra_requests",
    metadata,
    text_column("caller", primary_key=True),
    text_column("id", primary_key=True),
    text_column("tool"),
    text_column("reply"),
    number_column("created_at"),
)

messages = Table(
    "orchestra_messages",
    metadata,
    serial_column("seq"),
    text_column("recipient"),
    text_column("sender"),
    # What the sender calls itself. It proves nothing.
    text_column("label"),
    number_column("at"),
    number_column("acked_at", nullable=True),
    number_column("wants_nudge"),
    number_column("nudged_at", nullable=True),
    # What one of our own notices is about, so that it is sent once.
    text_column("about", nullable=True),
    text_column("body"),
    Index("orchestra_messages_inbox", "recipient", "seq"),
    sqlite_autoincrement=True,
)

# How far each reader of the event log has come.
cursors = Table("orchestra_cursors", metadata, text_column("name", primary_key=True), number_column("seq"))

unsent_alerts = Table(
    "orchestra_unsent_alerts",
    metadata,
    text_column("reader", primary_key=True),
    number_column("event_seq", primary_key=True),
    text_column("kind", primary_key=True),
    number_column("taken_at"),
    number_column("tries"),
    # Null once it was given up.
    number_column("due_at", nullable=True),
    text_column("error", nullable=True),
    # The version of the settings under which its last try failed. Null during a try.
    text_column("failed_with", nullable=True),
    text_column("alert"),
)
