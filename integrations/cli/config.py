"""`orchestra config`."""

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
    """Give a setting its default again.

    Example: orchestra config unset control.input
    """
    client.show(client.call("set_config", key=key), lambda _: "")


@click.group(commands=[get, set_, unset])
def config() -> None:
    """Read and change your settings. A change takes effect at once.

    Example: orchestra config set control.input true
    """
