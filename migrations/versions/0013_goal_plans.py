"""The plan file that a goal is known by."""

from alembic import op

from orchestra.migrations.columns import text

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("orchestra_goals", text("plan", nullable=True))
