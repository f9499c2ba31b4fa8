"""Prompts that wait for an agent in a pane."""

from sqlalchemy import Table

from orchestra.store.schema import metadata, number_column, serial_column, text_column

prompts = Table(
    "orchestra_prompts",
    metadata,
    serial_column("seq"),
    text_column("site"),
    text_column("conversation"),
    text_column("sender"),
    text_column("authority"),
    text_column("token_id", nullable=True),
    text_column("allowlist", nullable=True),
    number_column("tries"),
    number_column("typed_at", nullable=True),
    # Where the transcript ended before it was first typed.
    number_column("transcript_cursor"),
    text_column("text"),
    # When Enter was pressed, in its latest try.
    number_column("entered_at", nullable=True),
    sqlite_autoincrement=True,
)
