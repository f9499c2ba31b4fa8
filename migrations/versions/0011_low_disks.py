"""The workers that claim nothing for lack of disk space."""

from alembic import op

from orchestra.migrations.columns import text

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table("orchestra_low_disks", text("worker", primary_key=True), text("reason"))
