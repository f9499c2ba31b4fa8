"""Commands for landing a goal."""

import json

import click

from orchestra.errors import from_code
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command, complain, show_steps, warn


def _keys(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [key.strip() for keys in given for key in keys.split(",")] or None


@command()
@click.argument("goal")
@click.option("--into", metavar="BRANCH", help="Default: the goal's base branch.")
@click.option("--only", metavar="KEYS", multiple=True, callback=_keys, help="These and their ancestors.")
@click.option("--skip", metavar="KEYS", multiple=True, callback=_keys, help="Not these or their descendants.")
@click.option("--check", metavar="CMD", help="Run this in place of the tasks' checks.")
@click.option("--dry-run", is_flag=True, help="Merge and check, but leave the branch where it is.")
def land(
    client: Client,
    goal: str,
    into: str | None,
    only: list[str] | None,
    skip: list[str] | None,
    check: str | None,
    dry_run: bool,
) -> int:
    """Merge a goal's commits, check them together, and then fast-forward the branch.

    Example: orchestra land export --skip docs
    """
    client.stay_local()
    if not client.as_json:
        show_steps()
    given = {"goalId": goal, "into": into, "only": only, "skip": skip, "check": check, "dryRun": dry_run}
    reply = client.try_call(
        "land_goal" if check is None else "land_goal_with_check",
        {"maxChars": WHOLE, **{name: value for name, value in given.items() if value is not None}},
    )
    if "goalId" not in reply:
        raise from_code(reply["code"], reply["error"])
    if client.as_json:
        click.echo(json.dumps(reply))
        return 0 if reply["ok"] else 1
    for warning in reply["warnings"]:
        warn(warning)
    if reply["ok"]:
        click.echo(_report(reply))
        return 0
    if "output" in reply:
        click.echo(text.program_output(reply["output"]).rstrip(), err=True)
        click.echo(text.dim(f"All of the output: {text.plain(reply['log'])}"), err=True)
    complain(reply["error"])
    return 1


def _report(reply: Reply) -> str:
    branch = text.plain(reply["branch"])
    if reply["state"] == "up-to-date":
        why = f"{branch} has it already" if reply["alreadyLanded"] else "no task changed anything"
        lines = [f"Nothing to land: {why}."]
    else:
        verb = "Landed" if reply["state"] == "landed" else "Would land"
        moved = f"{reply['previous'][:8]}..{reply['commit'][:8]}, {text.diffstat(reply['diffstat'])}"
        lines = [text.heading(f"{verb} {text.count(len(reply['tasks']), 'task')} on {branch}") + f": {moved}"]
        rows = ([text.task_name(task), text.dim(task["commit"][:8])] for task in reply["tasks"])
        lines.append(text.table(rows, indent="  "))
        lines += [f"{click.style('Passed:', fg='green')} {text.plain(one, 200)}" for one in reply["checks"]]
        if not reply["verified"]:
            lines.append(f"{click.style('Not checked:', fg='yellow')} no check is set, so it is unverified.")
    if reply["notLanded"]:
        rows = ([text.task_name(task), text.plain(task["reason"])] for task in reply["notLanded"])
        lines += ["Not landed:", text.table(rows, indent="  ")]
    return "\n".join(lines)
