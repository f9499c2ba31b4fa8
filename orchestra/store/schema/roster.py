"""The workers that serve queues."""

from sqlalchemy import Table

from orchestra.store.schema import metadata, number_column, text_column

workers = Table(
    "orchestra_workers",
    metadata,
    text_column("id", primary_key=True),
    text_column("name"),
    text_column("queue"),
    number_column("slots"),
    text_column("host"),
    number_column("pid"),
    text_column("pane_id", nullable=True),
    number_column("started_at"),
    number_column("seen_at"),
    number_column("expires_at"),
)

# The workers that claim nothing for lack of disk space, so that any machine can say why.
low_disks = Table(
    "orchestra_low_disks", metadata, text_column("worker", primary_key=True), text_column("reason")
)
