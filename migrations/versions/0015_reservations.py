"""Running agents' shares of their budgets, and which costs are estimates."""

from alembic import op

from orchestra.migrations.columns import number, text

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "orchestra_reservations",
        *(text(name, primary_key=True) for name in ("holder", "scope")),
        *map(number, ("microdollars", "tokens")),
        *(number(name, nullable=True) for name in ("task", "fencing_token", "until")),
    )
    op.add_column("orchestra_spend", number("estimated_runs", nullable=True))
    op.add_column("orchestra_attempts", number("is_estimate", nullable=True))
