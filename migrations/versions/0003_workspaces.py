"""Windows, projects, and how a tab's panes are arranged."""

from alembic import op

from orchestra.migrations.columns import number, optional_texts, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for column in optional_texts("project_id", "arrangement"):
        op.add_column("orchestra_tabs", column)
    op.add_column("orchestra_panes", number("font_size", nullable=True))
    op.create_table(
        "orchestra_windows",
        text("site", primary_key=True),
        number("id", primary_key=True),
        *optional_texts("title", "bounds"),
    )
    op.execute("INSERT INTO orchestra_windows (site, id) SELECT DISTINCT site, window_id FROM orchestra_tabs")
    op.create_table(
        "orchestra_projects",
        text("id", primary_key=True),
        *map(text, ("site", "path", "name", "color")),
        number("last_opened_at"),
    )
