"""Commands for workspace files."""

from pathlib import Path

import click

from orchestra.integrations.cli.base import Client, Reply, command
from orchestra.integrations.cli.text import plain

_TAKES_FLAGS = {"ignore_unknown_options": True}
_words = click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="FILE | FLAGS")


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {noun if count != 1 else noun[:-1]}" for noun, count in counts.items())


@command(context_settings=_TAKES_FLAGS)
@_words
def validate(client: Client, words: tuple[str, ...]) -> int:
    """Check a workspace without opening it.

    Example: orchestra workspace validate dev.json
    """
    from orchestra import files
    from orchestra.workspace import flags

    def render(reply: Reply) -> str:
        return (
            f"valid: {_counted(reply['summary'])}"
            if reply["valid"]
            else "\n".join(map(plain, reply["errors"]))
        )

    request = flags.parse(words)
    path = request.path
    spec = {"windows": request.windows} if path is None else files.parse(files.read_text(Path(path)), path)
    client.show(reply := client.call("validate_workspace", spec=spec), render)
    return 0 if reply["valid"] else 2


@command(context_settings=_TAKES_FLAGS)
@_words
def launch(client: Client, words: tuple[str, ...]) -> None:
    """Open a workspace in new windows, whole or not at all.

    \b
    In place of a file:
      --window [--name TITLE]                 begin a window
      --tab [--name TITLE] [--layout LAYOUT]  begin a tab
      -c COMMAND [-l LABEL] [--color COLOR] [--cwd DIR] [--shell SHELL] [--font SIZE]
    With either:
      --attach        add the tabs to the current window
      --into-current  add the panes to the current tab

    Example: orchestra workspace launch --layout rows -c 'npm run dev' -l web -c 'npm test'
    """
    from orchestra.workspace import flags, spec

    request = flags.parse(words)
    given = {"windows": request.windows} if request.path is None else None
    if request.attach_as:
        found = spec.parse(given) if request.path is None else spec.load(Path(request.path))
        groups = [tab.model_dump(by_alias=True, exclude_none=True) for tab in found.all_tabs]
        reply = client.call("open_tab", groups=groups, **{"as": request.attach_as})
    else:
        reply = client.call("launch_workspace", spec=given, path=request.path)
    client.show(
        reply,
        lambda reply: f"opened {_counted({'panes': len(reply['paneIds'])})}: {' '.join(reply['paneIds'])}",
    )


@click.group(commands=[validate, launch])
def workspace() -> None:
    """Check or open a workspace: windows, tabs and panes, from a file or from flags.

    Example: orchestra workspace launch dev.json
    """
