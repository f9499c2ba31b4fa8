"""The task that a redo put in the place of another."""

from alembic import op

from orchestra.migrations.columns import number

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.add_column("orchestra_tasks", number("replaced_by", nullable=True))
