"""What agents may spend and have spent, and what they wait for. Money is in millionths of a dollar."""

from sqlalchemy import Index, Table

from orchestra.store.schema import metadata, number_column, serial_column, text_column

budgets = Table(
    "orchestra_budgets",
    metadata,
    text_column("scope", primary_key=True),
    number_column("microdollars", nullable=True),
    number_column("tokens", nullable=True),
    # The figures that a plan last gave, so that running it again does not undo a raise.
    text_column("planned", nullable=True),
)

# Running totals, which no purge touches. `day` is 0 for a scope that never starts anew.
spend = Table(
    "orchestra_spend",
    metadata,
    text_column("scope", primary_key=True),
    number_column("day", primary_key=True),
    number_column("microdollars"),
    number_column("tokens"),
    number_column("runs"),
    number_column("unpriced_runs"),
    number_column("estimated_runs", nullable=True),
)

# A run's share of each budget above it. It counts while that lease lives, or with no task until `until`.
reservations = Table(
    "orchestra_reservations",
    metadata,
    text_column("holder", primary_key=True),
    text_column("scope", primary_key=True),
    number_column("microdollars"),
    number_column("tokens"),
    number_column("task", nullable=True),
    number_column("fencing_token", nullable=True),
    number_column("until", nullable=True),
)

cooldowns = Table(
    "orchestra_cooldowns",
    metadata,
    text_column("host", primary_key=True),
    text_column("agent", primary_key=True),
    text_column("account", primary_key=True),
    text_column("cause"),
    number_column("until"),
)

# How a check went on a commit that no agent had touched.
base_checks = Table(
    "orchestra_base_checks", metadata, text_column("digest", primary_key=True), text_column("finding")
)

questions = Table(
    "orchestra_questions",
    metadata,
    serial_column("seq"),
    number_column("task"),
    number_column("attempt"),
    number_column("asked_at"),
    number_column("for_person"),
    # The attempt that asked has been given the answer.
    number_column("heard"),
    text_column("answered_by", nullable=True),
    text_column("question"),
    text_column("answer", nullable=True),
    Index("orchestra_questions_task", "task"),
    sqlite_autoincrement=True,
)

statuses = Table(
    "orchestra_statuses",
    metadata,
    text_column("subject", primary_key=True),
    text_column("key", primary_key=True),
    text_column("text"),
    number_column("percent", nullable=True),
    number_column("at"),
)
