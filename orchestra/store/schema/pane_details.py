"""What panes say about themselves, and how they look."""

from sqlalchemy import Table

from orchestra.store.schema import metadata, text_column

# `body` is a JSON object. An empty `pane_id` holds the site's default.
pane_details = Table(
    "orchestra_pane_details",
    metadata,
    text_column("site", primary_key=True),
    text_column("kind", primary_key=True),
    text_column("pane_id", primary_key=True),
    text_column("body"),
)
