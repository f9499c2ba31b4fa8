"""`orchestra gc`."""

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, Reply, command


@command()
@click.option("--unlanded", is_flag=True, help="Also drop old work that is on no branch of yours.")
def gc(client: Client, unlanded: bool) -> None:
    """Save and clear what dead runners left, make missing branches, and drop what is old.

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
