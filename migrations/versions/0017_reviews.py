"""An attempt's review, and the totals of its agent's conversation."""

from alembic import op

from orchestra.migrations.columns import optional_texts

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    for column in optional_texts("reviewer", "review_verdict", "review_summary", "conversation_totals"):
        op.add_column("orchestra_attempts", column)
