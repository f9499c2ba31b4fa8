"""Each goal's branch, its merge queue, and the work that waits to join it. Lists of paths are JSON."""

from sqlalchemy import Index, Table

from orchestra.store.schema import metadata, number_column, text_column

branches = Table(
    "orchestra_branches",
    metadata,
    text_column("goal", primary_key=True),
    # The commit of the base branch that it stands on, and its last commit.
    text_column("base"),
    text_column("tip"),
    number_column("integrates"),
    # Rises with every change, so that a replay can tell whether it is out of date.
    number_column("version"),
    # It holds the commit of a task that was taken off it.
    number_column("is_stale"),
    # It holds work from a sandbox.
    number_column("sandboxed"),
    number_column("accept_red"),
    number_column("land_when_done"),
    # The commit that the shared check was last tried on by itself, and how it failed there, if it did.
    text_column("checked_base", nullable=True),
    text_column("base_failure", nullable=True),
    # How far the goal was when it last tried to land, and why that was refused, if it was.
    text_column("landing_tried", nullable=True),
    text_column("landing_error", nullable=True),
)

# The newest version of each task's commit. A replay rewrites these, and never the task's own row.
branch_commits = Table(
    "orchestra_branch_commits",
    metadata,
    number_column("task", primary_key=True),
    text_column("goal"),
    text_column("parent"),
    text_column("commit_id"),
    number_column("position"),
    Index("orchestra_branch_commits_goal", "goal", "position"),
)

# A row counts only while its task is held under that fencing token.
merge_queue = Table(
    "orchestra_merge_queue",
    metadata,
    number_column("task", primary_key=True),
    text_column("goal"),
    text_column("stage"),
    # Those that its candidate changes, or that its repair has reserved.
    text_column("paths"),
    number_column("fencing_token"),
    number_column("joined_at"),
    number_column("sandboxed"),
    text_column("parent", nullable=True),
    text_column("candidate", nullable=True),
)

finished_work = Table(
    "orchestra_finished_work",
    metadata,
    number_column("task", primary_key=True),
    number_column("attempt"),
    # How often it was sent for repair.
    number_column("repairs"),
    text_column("start_commit"),
    text_column("commit_id"),
    # Those that it waits for: all that it changes, or those that its repair must reserve.
    text_column("paths"),
    text_column("result", nullable=True),
    # Why it needs a repair, if it does, and another task's check that it broke.
    text_column("repair", nullable=True),
    text_column("also_check", nullable=True),
)

# The task list that a goal was read from, which its landing can tick.
list_files = Table(
    "orchestra_list_files",
    metadata,
    text_column("goal", primary_key=True),
    text_column("path"),
    text_column("format"),
    number_column("ticks"),
    # The ids of the tasks that a landing has ticked there, with spaces between.
    text_column("ticked", nullable=True),
)
