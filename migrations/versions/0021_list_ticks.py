"""The tasks that a landing has ticked in their list."""

from alembic import op

from orchestra.migrations.columns import text

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column("orchestra_list_files", text("ticked", nullable=True))
