"""Commands that maintain an installation: `config`, `gc` and `db`."""

import json
from collections.abc import Iterator

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, Reply, command


@command()
@click.argument("key", required=False)
def get(client: Client, key: str | None) -> None:
    """Print one setting, a section, or all of them.

    Example: orchestra config get control.input
    """

    def render(reply: Reply) -> str:
        value = reply["value"]
        if not isinstance(value, dict):
            return text.plain(value if isinstance(value, str) else json.dumps(value))
        return "\n".join(
            [text.dim(text.plain(f"# {reply['file']}")), *_lines(f"{key}." if key else "", value)]
        )

    client.show(client.call("get_config", key=key), render)


def _lines(prefix: str, section: Reply) -> Iterator[str]:
    for name, value in section.items():
        if isinstance(value, dict) and value:
            yield from _lines(f"{prefix}{name}.", value)
        else:
            yield text.plain(
                f"{prefix}{name} = {'(not set)' if value is None else json.dumps(value, ensure_ascii=False)}"
            )


@command("set")
@click.argument("key")
@click.argument("value")
def set_(client: Client, key: str, value: str) -> None:
    """Change a setting. VALUE is TOML, or else plain text.

    Example: orchestra config set control.input true
    """
    from orchestra.config import parse_value

    client.show(client.call("set_config", key=key, value=parse_value(value)), lambda _: "")


@command()
@click.argument("key")
def unset(client: Client, key: str) -> None:
    """Reset a setting to its default.

    Example: orchestra config unset control.input
    """
    client.show(client.call("set_config", key=key), lambda _: "")


@click.group(commands=[get, set_, unset])
def config() -> None:
    """Read and change your settings. A change takes effect at once.

    Example: orchestra config set control.input true
    """


@command()
@click.option("--unlanded", is_flag=True, help="Also delete old work that never landed on your branches.")
def gc(client: Client, unlanded: bool) -> None:
    """Save the work of dead workers, clean up after them, restore missing branches and delete old data.

    Example: orchestra gc
    """

    def render(reply: Reply) -> str:
        lines = []
        for one in reply["attempts"]:
            saved = f"saved under {one['savedRef']}" if "savedRef" in one else "nothing saved"
            kept = f"; its tree stays at {one['keptTree']}" if "keptTree" in one else ""
            lines.append(f"Attempt {one['attempt']} of {one['id8']}: {saved}{kept}. {one.get('problem', '')}")
        lines += [one.get("problem") or f"Made the branch {one['branch']}." for one in reply["branches"]]
        for kind, number in reply["removed"].items():
            lines.append(f"Removed old {kind.replace('Panes', ' panes')}: {number}.")
        return "\n".join(map(text.plain, lines + reply["problems"])) or "Nothing to clear."

    client.show(client.call("collect_garbage") | client.call("apply_retention", unlanded=unlanded), render)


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
