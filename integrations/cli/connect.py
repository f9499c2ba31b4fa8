"""Commands that give access to the tools from a script (`call`), an agent (`mcp`) or a browser (`ui`)."""

import json
import os
import sys

import click

from orchestra.errors import InvalidInput, from_code
from orchestra.home import Home, write_private
from orchestra.integrations.cli.base import Client, command
from orchestra.integrations.tools.core import sets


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


@command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@click.option("--stop", is_flag=True, help="Stop serving the page, and sign every browser out.")
def ui(client: Client, no_open: bool, stop: bool) -> None:
    """Watch and control panes, tasks and agents in your browser.

    Example: orchestra ui
    """
    from orchestra.integrations.server import listener
    from orchestra.integrations.web import access

    # Only a person may call this, so no pane or task gets as far as a link.
    client.call("set_config", key="http.page", value=not stop)
    if stop:
        access.sign_out_all(client.home)
        listener.wait_for_change(client.home)
        client.show({"ok": True}, lambda _: "The page is off, and every browser is signed out.")
        return
    # After the #, the secret is in no request line, and so in no proxy's log.
    url = f"{listener.wait_for_url(client.home)}/#link={access.new_link(client.home, client.context)}"
    client.show({"ok": True, "url": url}, lambda _: url)
    if not client.as_json:
        click.echo(
            f"The link works once, for {access.LINK_SECONDS // 60} minutes. Keep it private.", err=True
        )
        if not no_open and _has_desktop():
            _open(client.home, url)


def _has_desktop() -> bool:
    """Without one, Python would start a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _open(home: Home, url: str) -> None:
    """Through a private file, because other users can read a browser's arguments."""
    import html
    import webbrowser

    path = home.run_file("page.html")
    write_private(path, f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">\n')
    webbrowser.open(path.as_uri())
