"""The two raw ways to the tools: `orchestra call` and `orchestra mcp`."""

import json

import click

from orchestra.errors import InvalidInput, from_code
from orchestra.integrations.cli.base import Client, command
from orchestra.integrations.tools import sets


@command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
def call(client: Client, tool: str, arguments: str) -> int:
    """Call any tool, and print its reply. A JSON of - reads standard input.

    Example: orchestra call list_tasks '{"queue": "build", "state": "dead"}'
    """
    from orchestra import files, limits

    client.as_json = True
    try:
        given = files.read_input(limits.FRAME_BYTES) if arguments == "-" else arguments
        reply = client.try_call(tool, files.parse(given, "arguments.json"))
    except InvalidInput as error:
        reply = {
            "ok": False,
            "code": error.code,
            "error": str(error).replace("arguments.json", "The arguments"),
        }
    click.echo(json.dumps(reply))
    return 0 if reply.get("ok", True) else from_code(reply.get("code", ""), "").exit_code


@command()
@click.option("--tools", metavar="SET,...", help=f"Serve only these: {', '.join(sets.CHOICES)}.")
@click.option("--read-only", is_flag=True, help="Serve only the tools that change nothing.")
@click.option("--as", "name", metavar="NAME", help="The agent's name [one for each repository].")
@click.option("--channel", is_flag=True, help="Tell Claude Code when agent tasks start, finish or fail.")
def mcp(client: Client, tools: str | None, read_only: bool, name: str | None, channel: bool) -> int:
    """Serve the tools over MCP on standard input and output.

    Example: claude mcp add orchestra -- orchestra mcp --tools manager
    """
    from orchestra.integrations.mcp import relay

    return relay.main(
        database=client.home.database, tools=tools, name=name, read_only=read_only, channel=channel
    )
