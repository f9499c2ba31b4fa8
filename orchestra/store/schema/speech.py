"""The panes whose agents are read aloud, and how far into which transcript that has come."""

from sqlalchemy import Table

from orchestra.store.schema import metadata, number_column, text_column

talkers = Table(
    "orchestra_talkers",
    metadata,
    text_column("pane_id", primary_key=True),
    text_column("conversation"),
    number_column("cursor"),
)
