"""`orchestra pane`."""

import os

import click

from orchestra import compat
from orchestra.errors import Forbidden, InvalidInput
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command


@command("list")
def list_(client: Client) -> None:
    """List the open panes.

    Example: orchestra pane list
    """

    def row(one: Reply) -> list[str]:
        status = one["activity"] + (f" ({one['exitCode']})" if "exitCode" in one else "")
        manual = click.style("manual", fg="yellow") if one.get("manual") else ""
        names = [text.plain(one[name], 40) for name in ("label", "tabTitle")]
        return [one["paneId"], *names, status, text.dim(text.plain(one["cwd"])), manual]

    def render(reply: Reply) -> str:
        header = ("ID", "LABEL", "TAB", "STATUS", "DIRECTORY", "")
        return text.table(map(row, reply["panes"]), header) if reply["panes"] else "No panes are open."

    client.show(client.call("list_panes", maxChars=WHOLE), render)


@command("open", context_settings={"allow_interspersed_args": False})
@click.option("-l", "--label", help="A name for the pane.")
@click.option("--cwd", metavar="DIR", help="Start in this directory.")
@click.option("--color", metavar="#RRGGBB", help="The colour of its frame.")
@click.option("--tab", metavar="ID", help="Open it in this tab.")
@click.option("--meta", multiple=True, metavar="KEY=VALUE", help="Attach metadata, such as role=reviewer.")
@click.argument("argv", metavar="[-- COMMAND...]", nargs=-1)
def open_(
    client: Client, argv: tuple[str, ...], tab: str | None, meta: tuple[str, ...], **more: str | None
) -> None:
    """Open a pane, and print its id. A single argument runs in a shell; several run without one.

    Example: orchestra pane open --label server -- npm run dev
    """
    if bad := [pair for pair in meta if "=" not in pair]:
        raise InvalidInput(f"--meta takes KEY=VALUE, not {bad[0]!r}.")
    pairs = dict(pair.split("=", 1) for pair in meta)
    reply = client.call(
        "open_pane", command=next(iter(argv), None), args=list(argv[1:]), tabId=tab, meta=pairs, **more
    )
    client.show(reply, lambda reply: str(reply["paneId"]))


@command()
@click.argument("name", metavar="PANE")
@click.option("--raw", is_flag=True, help="Print its output as a stream of text, instead of its screen.")
@click.option("--transcript", is_flag=True, help="Print the conversation of the agent in it.")
@click.option("--tail", type=click.IntRange(1), metavar="LINES", help="Print only the last lines.")
@click.option("--scrollback", type=click.IntRange(0), metavar="LINES", help="Include lines above the screen.")
def read(
    client: Client, name: str, raw: bool, transcript: bool, tail: int | None, scrollback: int | None
) -> None:
    """Print a pane's screen.

    Example: orchestra pane read server --scrollback 200
    """

    def render(reply: Reply) -> str:
        said = (
            f"{text.heading(one['role'])}: {text.plain_lines(one['text'])}"
            for one in reply.get("messages", ())
        )
        return "\n\n".join(said) or text.plain_lines(reply.get("output", "")).rstrip("\n")

    mode = "transcript" if transcript else "raw" if raw else "screen"
    reply = client.call(
        "read_pane", paneId=name, mode=mode, strip=raw, tail=tail, scrollback=scrollback, maxChars=1 << 24
    )
    client.show(reply, render)


@command()
@click.argument("name", metavar="PANE")
@click.argument("line", metavar="[TEXT]", required=False)
@click.option("--enter/--no-enter", default=True, help="Press Enter after the text. [default: yes]")
@click.option("-k", "--key", "keys", multiple=True, help="Then press a key, such as ctrl+c or up.")
@click.option("--owner", help="The name under which the pane is locked.")
def send(
    client: Client, name: str, line: str | None, enter: bool, keys: tuple[str, ...], owner: str | None
) -> None:
    """Type into a pane. It needs `orchestra config set control.input true`. A TEXT of - reads standard input.

    Example: orchestra pane send server "npm test"
    """
    from orchestra import files, limits

    if line is None and not keys:
        raise InvalidInput("Give a TEXT, or a key with --key.")
    if not compat.read(os.environ, "ORCHESTRA_TOKEN"):
        # A person who typed this command has opted in. A pane or a task needs to have been allowed.
        os.environ["ORCHESTRA_ALLOW_INPUT"] = "1"
    calls: list[tuple[str, Reply]] = [("send_keys", {"keys": list(keys)})] if keys else []
    if line is not None:
        data = files.read_input(limits.UNREAD_INPUT_BYTES).removesuffix("\n") if line == "-" else line
        calls.insert(0, ("send_input", {"data": data, "submit": enter}))
    for tool, arguments in calls:
        reply = client.call(tool, paneId=name, confirm=True, owner=owner, **arguments)
        if reply.get("refused"):
            raise Forbidden(reply["reason"])
    client.show(reply, lambda _: "")


@command()
@click.argument("name", metavar="PANE")
def take(client: Client, name: str) -> None:
    """Take a pane over: agents can only read it until you release it.

    Example: orchestra pane take manager
    """
    client.show(
        client.call("set_manual", paneId=name, manual=True), lambda r: f"Agents can only read {r['paneId']}."
    )


@command()
@click.argument("name", metavar="PANE")
def release(client: Client, name: str) -> None:
    """Hand a pane back to the agents.

    Example: orchestra pane release manager
    """
    client.show(client.call("set_manual", paneId=name, manual=False), lambda r: f"Handed {r['paneId']} back.")


@command()
@click.argument("name", metavar="PANE")
def close(client: Client, name: str) -> None:
    """End a pane's processes, and remove it.

    Example: orchestra pane close server
    """
    client.show(client.call("close_pane", paneId=name), lambda reply: f"Closed {reply['paneId']}.")


@click.group(commands=[list_, open_, read, send, take, release, close])
def pane() -> None:
    """Open, read, type into and close panes. PANE is an id or a unique label.

    Example: orchestra pane open --label web -- npm run dev
    """
