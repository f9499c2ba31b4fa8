"""How panes look in the page."""

from sqlalchemy import Table

from orchestra.store.schema import metadata, text_column

# `channels` is a JSON object. An empty `pane_id` holds the site's default.
pane_configs = Table(
    "orchestra_pane_configs",
    metadata,
    text_column("site", primary_key=True),
    text_column("pane_id", primary_key=True),
    text_column("channels"),
)
