"""The workers that claim nothing for lack of disk space, so that any machine can say why."""

from sqlalchemy import Table

from orchestra.store.schema import metadata, text_column

low_disks = Table(
    "orchestra_low_disks", metadata, text_column("worker", primary_key=True), text_column("reason")
)
