"""Windows, tabs, panes and projects, and what is stored about each pane.

A `site` is a home on a host: several can share a database.
"""

from sqlalchemy import Index, Table

from orchestra.store.schema import metadata, number_column, serial_column, text_column

windows = Table(
    "orchestra_windows",
    metadata,
    text_column("site", primary_key=True),
    number_column("id", primary_key=True),
    text_column("title", nullable=True),
    text_column("bounds", nullable=True),
)

projects = Table(
    "orchestra_projects",
    metadata,
    text_column("id", primary_key=True),
    text_column("site"),
    text_column("path"),
    text_column("name"),
    text_column("color"),
    number_column("last_opened_at"),
)

tabs = Table(
    "orchestra_tabs",
    metadata,
    text_column("id", primary_key=True),
    text_column("site"),
    number_column("window_id"),
    number_column("position"),
    text_column("title"),
    text_column("color", nullable=True),
    text_column("layout"),
    number_column("active"),
    text_column("project_id", nullable=True),
    text_column("arrangement", nullable=True),
)

panes = Table(
    "orchestra_panes",
    metadata,
    text_column("id", primary_key=True),
    text_column("site"),
    text_column("tab_id"),
    number_column("position"),
    text_column("label"),
    text_column("first_label"),
    text_column("subtitle", nullable=True),
    text_column("color"),
    text_column("command", nullable=True),
    text_column("args", nullable=True),
    text_column("cwd"),
    text_column("shell", nullable=True),
    text_column("meta"),
    text_column("parent"),
    text_column("token_id"),
    text_column("handed_token", nullable=True),
    text_column("queue", nullable=True),
    number_column("on_duty"),
    number_column("restarts"),
    number_column("created_at"),
    number_column("closed_at", nullable=True),
    number_column("font_size", nullable=True),
    Index("orchestra_panes_site", "site", "closed_at"),
)

# Who has a pane's keyboard: an agent with a `lock`, or a person in `manual` mode.
pane_holds = Table(
    "orchestra_pane_holds",
    metadata,
    text_column("pane_id", primary_key=True),
    text_column("kind", primary_key=True),
    text_column("owner"),
    text_column("subject"),
    number_column("expires_at"),
)

# The pane that is each caller's own shell.
shells = Table(
    "orchestra_shells",
    metadata,
    text_column("site", primary_key=True),
    text_column("subject", primary_key=True),
    text_column("pane_id"),
)

# Commands run in panes. A command's text may hold secrets, so it is in a file.
commands = Table(
    "orchestra_commands",
    metadata,
    text_column("id", primary_key=True),
    *map(text_column, ("site", "subject", "pane_id", "state")),
    *map(number_column, ("shell_pid", "cursor", "started_at", "awaited_until", "handed_over", "reported")),
    number_column("ended_at", nullable=True),
    number_column("exit_code", nullable=True),
    text_column("note", nullable=True),
    Index("orchestra_commands_site", "site", "reported"),
)

# How panes look in the page. `channels` is a JSON object. An empty `pane_id` is the site's default.
pane_configs = Table(
    "orchestra_pane_configs",
    metadata,
    text_column("site", primary_key=True),
    text_column("pane_id", primary_key=True),
    text_column("channels"),
)

# Prompts that wait for an agent in a pane.
prompts = Table(
    "orchestra_prompts",
    metadata,
    serial_column("seq"),
    text_column("site"),
    text_column("conversation"),
    text_column("sender"),
    text_column("authority"),
    text_column("token_id", nullable=True),
    text_column("allowlist", nullable=True),
    number_column("tries"),
    number_column("typed_at", nullable=True),
    # Where the transcript ended before it was first typed.
    number_column("transcript_cursor"),
    text_column("text"),
    # When Enter was pressed, in its latest try.
    number_column("entered_at", nullable=True),
    sqlite_autoincrement=True,
)

# The panes whose agents are read aloud, and the position reached in each transcript.
talkers = Table(
    "orchestra_talkers",
    metadata,
    text_column("pane_id", primary_key=True),
    text_column("conversation"),
    number_column("cursor"),
)
