"""Each goal's branch, its merge queue, and the work that waits to join it."""

from alembic import op

from orchestra.migrations.columns import number, optional_texts, text

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "orchestra_branches",
        text("goal", primary_key=True),
        *map(text, ("base", "tip")),
        *map(number, ("integrates", "version", "is_stale", "sandboxed", "accept_red", "land_when_done")),
        *optional_texts("checked_base", "base_failure", "landing_tried", "landing_error"),
    )
    op.create_table(
        "orchestra_branch_commits",
        number("task", primary_key=True),
        *map(text, ("goal", "parent", "commit_id")),
        number("position"),
    )
    op.create_index("orchestra_branch_commits_goal", "orchestra_branch_commits", ["goal", "position"])
    op.create_table(
        "orchestra_merge_queue",
        number("task", primary_key=True),
        *map(text, ("goal", "stage", "paths")),
        *map(number, ("fencing_token", "joined_at", "sandboxed")),
        *optional_texts("parent", "candidate"),
    )
    op.create_table(
        "orchestra_finished_work",
        number("task", primary_key=True),
        *map(number, ("attempt", "repairs")),
        *map(text, ("start_commit", "commit_id", "paths")),
        *optional_texts("result", "repair", "also_check"),
    )
    op.add_column("orchestra_schedules", number("lands", nullable=True))
    op.add_column("orchestra_attempts", text("check_note", nullable=True))
