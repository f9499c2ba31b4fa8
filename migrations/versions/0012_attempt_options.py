"""The options that each attempt ran with."""

from alembic import op

from orchestra.migrations.columns import text

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("orchestra_attempts", text("options", nullable=True))
