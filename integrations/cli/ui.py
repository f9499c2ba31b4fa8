"""Commands for the page in the browser."""

import os
import sys

import click

from orchestra.home import Home, write_private
from orchestra.integrations.cli.base import Client, command


@command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@click.option("--stop", is_flag=True, help="Stop serving the page, and sign every browser out.")
def ui(client: Client, no_open: bool, stop: bool) -> None:
    """Watch and steer panes, tasks and agents in your browser.

    Example: orchestra ui
    """
    from orchestra.integrations.server import listener
    from orchestra.integrations.web import access

    # Only a person may call this, so no pane or task gets as far as a link.
    client.call("set_config", key="http.page", value=not stop)
    if stop:
        access.sign_out_all(client.home)
        client.show({"ok": True}, lambda _: "The page is off, and every browser is signed out.")
        return
    # After the #, the secret is in no request line, and so in no proxy's log.
    url = f"{listener.wait_for_url(client.home)}/#link={access.new_link(client.home, client.origin)}"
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
