"""How panes look in the page."""

from alembic import op

from orchestra.migrations.columns import text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "orchestra_pane_configs",
        text("site", primary_key=True),
        text("pane_id", primary_key=True),
        text("channels"),
    )
