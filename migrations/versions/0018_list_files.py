"""The task list that a goal was read from."""

from alembic import op

from orchestra.migrations.columns import number, text

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "orchestra_list_files", text("goal", primary_key=True), text("path"), text("format"), number("ticks")
    )
