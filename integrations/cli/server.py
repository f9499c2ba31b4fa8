"""`orchestra server`."""

import click

from orchestra.integrations.cli.base import Client, Reply, command
from orchestra.integrations.server_connection import greet
from orchestra.workers.process.daemon import PANE_HOST, SERVER


def _show_pids(client: Client, url: str | None = None, gone: str = "not running") -> None:
    def render(reply: Reply) -> str:
        pids = {"server": reply["pid"], "pane host": reply["hostPid"]}
        lines = [f"{name}: {f'running, pid {pid}' if pid else gone}" for name, pid in pids.items()]
        return "\n".join([*lines, f"MCP over HTTP: {url}"] if url else lines)

    reply = {"ok": True, "pid": SERVER.pid(client.home), "hostPid": PANE_HOST.pid(client.home)}
    client.show(reply | ({"url": url} if url else {}), render)


@command()
@click.option("--http", is_flag=True, help="Set http.enabled, and print the URL of MCP over HTTP.")
def start(client: Client, http: bool) -> None:
    """Start the server, unless it is running.

    Example: orchestra server start --http
    """
    greet(client.home, SERVER.connect(client.home), client.context, "call").close()
    if not http:
        _show_pids(client)
        return
    from orchestra.integrations.server import listener

    # Through the tool, which only a person may call.
    client.call("set_config", key="http.enabled", value=True)
    _show_pids(client, url=f"{listener.wait_for_url(client.home)}/mcp")


@command()
def status(client: Client) -> None:
    """Show whether the server and the pane host are running, and their pids.

    Example: orchestra server status --json
    """
    _show_pids(client)


@command()
def restart(client: Client) -> None:
    """Restart the server. Panes and workers keep running.

    Example: orchestra server restart
    """
    client.stay_local()
    client.call("stop_daemons")
    SERVER.connect(client.home).close()
    _show_pids(client)


@command()
@click.option("--all", "everything", is_flag=True, help="End the pane host and its panes too.")
def stop(client: Client, everything: bool) -> None:
    """Stop the server. With --all, workers in panes save their work and end.

    Example: orchestra server stop --all
    """
    client.stay_local()
    client.call("stop_daemons", panes=everything)
    _show_pids(client, gone="stopped")


@click.group(commands=[start, status, restart, stop])
def server() -> None:
    """Start, stop or look at the server. It starts by itself when it is needed.

    Example: orchestra server status
    """
