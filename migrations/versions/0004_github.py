"""GitHub's jobs, outbox, leases, remembered replies and rate-limit pauses."""

from alembic import op

from orchestra.migrations.columns import number, optional_texts, text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "orchestra_github_jobs",
        text("repo", primary_key=True),
        text("key", primary_key=True),
        number("position"),
        text("record"),
    )
    op.create_table(
        "orchestra_github_outbox",
        text("repo", primary_key=True),
        text("key", primary_key=True),
        text("wanted"),
        number("tries"),
        number("tried_at"),
        *optional_texts("result", "problem"),
    )
    op.create_table(
        "orchestra_github_repos",
        text("repo", primary_key=True),
        text("name"),
        *optional_texts("holder", "host"),
        number("pid", nullable=True),
        number("expires_at", nullable=True),
        text("held", nullable=True),
    )
    op.create_table(
        "orchestra_github_replies",
        text("key", primary_key=True),
        number("stored_at"),
        *map(text, ("etag", "link", "body")),
    )
    op.create_table(
        "orchestra_github_pauses", text("api", primary_key=True), number("began_at"), number("ends_at")
    )
