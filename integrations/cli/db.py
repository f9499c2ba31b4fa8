"""Commands for the database itself."""

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, command


@command()
def upgrade(client: Client) -> None:
    """Bring the schema up to date. Opening the database does this too.

    Example: orchestra db upgrade --db queue.db
    """
    client.stay_local()
    reply = client.call("describe_database")
    client.show(reply, lambda r: f"{text.plain(r['database'])} is at schema revision {r['revision']}.")


@command()
@click.argument("file", required=False)
def backup(client: Client, file: str | None) -> None:
    """Write a snapshot to a new SQLite file, by default in the home. It is safe while workers run.

    Example: orchestra db backup queue-backup.db
    """
    client.stay_local()
    reply = client.call("backup_database", path=file)
    client.show(reply, lambda r: f"Wrote {text.count(r['rows']['tasks'], 'task')} to {text.plain(r['to'])}")


@command()
@click.option("--to", "target", required=True, metavar="URL", envvar="ORCHESTRA_COPY_TO", show_envvar=True)
def copy(client: Client, target: str) -> None:
    """Copy everything to an empty database, such as a PostgreSQL one. Stop the workers first.

    Example: orchestra db copy --to postgresql://orchestra@db.example.com/orchestra
    """
    client.stay_local()
    client.show(
        client.call("copy_database", to=target),
        lambda r: (
            f"Copied {text.count(r['rows']['tasks'], 'task')} to {text.plain(r['to'])}. "
            "Point ORCHESTRA_DB at it."
        ),
    )


@click.group(commands=[upgrade, backup, copy])
def db() -> None:
    """Upgrade, back up or move the database.

    Example: orchestra db backup queue-backup.db
    """
