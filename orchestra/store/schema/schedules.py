"""Schedules. The environment that a plan's workers need is a private file, and never a column."""

from sqlalchemy import Index, Table

from orchestra.store.schema import metadata, number_column, text_column

schedules = Table(
    "orchestra_schedules",
    metadata,
    text_column("id", primary_key=True),
    text_column("name"),
    text_column("cron", nullable=True),
    text_column("zone", nullable=True),
    number_column("every_ms", nullable=True),
    text_column("overlap"),
    text_column("queue"),
    text_column("payload", nullable=True),
    # A plan's file, where it is submitted, and the home that holds its environment.
    text_column("plan", nullable=True),
    text_column("directory", nullable=True),
    text_column("site", nullable=True),
    number_column("workers"),
    text_column("creator"),
    text_column("token_id", nullable=True),
    number_column("next_at"),
    number_column("last_at", nullable=True),
    text_column("last_outcome", nullable=True),
    text_column("last_error", nullable=True),
    # The task or goal that it last made, and whether that goal is yet to get its workers.
    text_column("made", nullable=True),
    number_column("unstaffed"),
    # Each goal of its plan lands once it is done.
    number_column("lands", nullable=True),
    Index("orchestra_schedules_name", "name", unique=True),
)
