"""The panes whose agents are read aloud."""

from alembic import op

from orchestra.migrations.columns import number, text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "orchestra_talkers", text("pane_id", primary_key=True), text("conversation"), number("cursor")
    )
