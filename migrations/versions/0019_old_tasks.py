"""Indexes by which an overview passes over done tasks, and room in PostgreSQL's pages for updates."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    given_up = "state = 'failed' OR state = 'dead' OR state = 'cancelled'"
    for name, columns, where in (
        ("inactive", ["queue", "seq"], f"{given_up} OR paused = 1 OR replaced = 1"),
        ("creator", ["creator", "seq"], "creator IS NOT NULL"),
    ):
        op.create_index(
            f"orchestra_tasks_{name}",
            "orchestra_tasks",
            columns,
            sqlite_where=sa.text(where),
            postgresql_where=sa.text(where),
        )
    if op.get_bind().dialect.name == "postgresql":
        # Every row of these is updated, which is cheaper when the new version fits on the same page.
        for table in ("orchestra_tasks", "orchestra_attempts"):
            op.execute(f"ALTER TABLE {table} SET (fillfactor = 50)")
