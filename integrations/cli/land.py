"""`orchestra land`."""

import json

import click

from orchestra.errors import from_code, listing
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command, complain, show_steps, warn


def _keys(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [key.strip() for keys in given for key in keys.split(",")] or None


@command()
@click.argument("goal")
@click.option("--into", metavar="BRANCH", help="Land on this branch. [default: the goal's base branch]")
@click.option(
    "--only", metavar="KEYS", multiple=True, callback=_keys, help="Land only these tasks and their ancestors."
)
@click.option(
    "--skip",
    metavar="KEYS",
    multiple=True,
    callback=_keys,
    help="Leave out these tasks and their descendants.",
)
@click.option("--squash", is_flag=True, help="Combine all the tasks into one commit.")
@click.option("--tick", is_flag=True, help="Mark the landed tasks as done in their task list.")
@click.option("--repair", is_flag=True, help="Hand conflicts and failures back to the agents, and then land.")
@click.option("--accept-red", is_flag=True, help="Accept the failures that the branch has already.")
@click.option("--check", metavar="CMD", help="Run this in place of the tasks' checks.")
@click.option("--no-verify", is_flag=True, help="Skip your commit-msg hook.")
@click.option("--dry-run", is_flag=True, help="Replay and check, but leave the branch where it is.")
def land(
    client: Client,
    goal: str,
    check: str | None,
    no_verify: bool,
    accept_red: bool,
    dry_run: bool,
    **more: object,
) -> int:
    """Put a goal's tasks on your branch, one commit each, once their checks pass together.

    Example: orchestra land export --skip docs
    """
    client.stay_local()
    given = {"goalId": goal, "acceptRed": accept_red, "dryRun": dry_run, **more}
    given |= {"check": check, "verify": not no_verify} if check is not None or no_verify else {}
    reply = land_and_repair(client, {name: value for name, value in given.items() if value is not None})
    if client.as_json:
        click.echo(json.dumps(reply))
    else:
        show_landing(reply)
    return 0 if reply["ok"] else 1


def land_and_repair(client: Client, arguments: Reply) -> Reply:
    """The reply to the last landing. In between, the repairs are followed as `run` follows a goal."""
    if not client.as_json:
        show_steps()
    tool = "land_goal_with_check" if "verify" in arguments else "land_goal"
    while True:
        before: Reply = {}
        if arguments.get("repair"):
            before = client.call("wait_tasks", goalId=arguments["goalId"], timeoutMs=0, maxChars=WHOLE)
        reply = client.try_call(tool, {"maxChars": WHOLE, **arguments})
        if "goalId" not in reply:
            raise from_code(reply["code"], reply["error"])
        if reply.get("state") != "repairing" or arguments.get("dryRun"):
            return reply
        from orchestra.integrations.cli.follow import follow

        if (culprits := reply.get("culprits")) and not client.as_json:
            click.echo(f"Sent back for repair: {', '.join(map(text.task_name, culprits))}")
        follow(client, {**before, "goalId": reply["goalId"], "queue": before["tasks"][0]["queue"]})
        client.call("dismiss_workers", goalId=reply["goalId"], onlyIfIdle=True)
        arguments = {**arguments, "goalId": reply["goalId"]}


def show_landing(reply: Reply) -> None:
    for warning in reply["warnings"]:
        warn(warning)
    if reply["ok"]:
        click.echo(_report(reply))
        return
    if "output" in reply:
        click.echo(text.program_output(reply["output"]).rstrip(), err=True)
        click.echo(text.dim(f"All of the output: {text.plain(reply['log'])}"), err=True)
    complain(reply["error"])


def _report(reply: Reply) -> str:
    branch = text.plain(reply["branch"])
    if reply["state"] == "repairing":
        lines = ["Its workers have to finish first."]
    elif reply["state"] == "up-to-date":
        why = f"{branch} has it already" if reply["alreadyLanded"] else "no task changed anything"
        lines = [f"Nothing to land: {why}."]
    else:
        verb = "Landed" if reply["state"] == "landed" else "Would land"
        moved = f"{reply['previous'][:8]}..{reply['commit'][:8]}, {text.diffstat(reply['diffstat'])}"
        lines = [text.heading(f"{verb} {text.count(len(reply['tasks']), 'task')} on {branch}") + f": {moved}"]
        rows = ([text.task_name(task), text.dim(task["commit"][:8])] for task in reply["tasks"])
        lines.append(text.table(rows, indent="  "))
        lines += [f"{click.style('Passed:', fg='green')} {text.plain(one, 200)}" for one in reply["checks"]]
        red = click.style("Fails as it did before:", fg="yellow")
        lines += [f"{red} {text.plain(one, 200)}" for one in reply.get("acceptedRed", ())]
        if not (reply["checks"] or "acceptedRed" in reply):
            lines.append(f"{click.style('Not checked:', fg='yellow')} no check is set, so it is unverified.")
    if ticked := reply.get("ticked"):
        lines.append(f"Ticked in the list: {text.plain(listing(ticked))}")
    if reply["notLanded"]:
        rows = ([text.task_name(task), text.plain(task["reason"])] for task in reply["notLanded"])
        lines += ["Not landed:", text.table(rows, indent="  ")]
    return "\n".join(lines)
