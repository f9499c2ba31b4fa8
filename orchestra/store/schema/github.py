"""What came from GitHub, and what was sent there. A purge of tasks touches none of it.

`repo` is the API's address and the repository's id, which outlasts a rename.
"""

from sqlalchemy import Table

from orchestra.store.schema import metadata, number_column, text_column

jobs = Table(
    "orchestra_github_jobs",
    metadata,
    text_column("repo", primary_key=True),
    text_column("key", primary_key=True),
    number_column("position"),
    text_column("record"),
)

outbox = Table(
    "orchestra_github_outbox",
    metadata,
    text_column("repo", primary_key=True),
    text_column("key", primary_key=True),
    text_column("wanted"),
    number_column("tries"),
    number_column("tried_at"),
    text_column("result", nullable=True),
    text_column("problem", nullable=True),
)

# Each repository's last known name, and the lease of its syncer.
repos = Table(
    "orchestra_github_repos",
    metadata,
    text_column("repo", primary_key=True),
    text_column("name"),
    text_column("holder", nullable=True),
    text_column("host", nullable=True),
    number_column("pid", nullable=True),
    number_column("expires_at", nullable=True),
    # The labelled issues that the last ingest did not queue, and why.
    text_column("held", nullable=True),
)

# Replies with their ETags, by a digest of the token and the URL.
replies = Table(
    "orchestra_github_replies",
    metadata,
    text_column("key", primary_key=True),
    number_column("stored_at"),
    text_column("etag"),
    text_column("link"),
    text_column("body"),
)

pauses = Table(
    "orchestra_github_pauses",
    metadata,
    text_column("api", primary_key=True),
    number_column("began_at"),
    number_column("ends_at"),
)
