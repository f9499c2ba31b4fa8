"""What panes say about themselves, and how they look."""

from alembic import op

from orchestra.migrations.columns import text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "orchestra_pane_details",
        text("site", primary_key=True),
        text("kind", primary_key=True),
        text("pane_id", primary_key=True),
        text("body"),
    )
