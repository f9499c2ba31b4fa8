"""Callers' own shells, and the commands run in panes. A command's text may hold secrets, so it is a file."""

from sqlalchemy import Index, Table

from orchestra.store.schema import metadata, number_column, text_column

shells = Table(
    "orchestra_shells",
    metadata,
    text_column("site", primary_key=True),
    text_column("subject", primary_key=True),
    text_column("pane_id"),
)

commands = Table(
    "orchestra_commands",
    metadata,
    text_column("id", primary_key=True),
    *map(text_column, ("site", "subject", "pane_id", "state")),
    *map(number_column, ("shell_pid", "cursor", "started_at", "awaited_until", "handed_over", "reported")),
    number_column("ended_at", nullable=True),
    number_column("exit_code", nullable=True),
    text_column("note", nullable=True),
    Index("orchestra_commands_site", "site", "reported"),
)
