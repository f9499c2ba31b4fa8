"""`orchestra run`: submit a plan, follow its goal, and say what came of it."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command, warn

_JOBS = 3
_MOST_LISTED = 50


@command()
@click.argument("plan")
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 64), default=_JOBS, show_default=True, help="How many workers."
)
@click.option("--detach", is_flag=True, help="Start the workers, and do not wait.")
@click.option("--dry-run", is_flag=True, help="Check the plan and show it. Nothing is enqueued.")
@click.option("--rerun", multiple=True, metavar="KEY", help="Replace this task and its descendants.")
@click.option("--fresh", is_flag=True, help="Begin a new goal, whatever ran before.")
def run(
    client: Client, plan: str, jobs: int, detach: bool, dry_run: bool, rerun: tuple[str, ...], fresh: bool
) -> int:
    """Run a plan's tasks, each in its own worktree, on workers in panes.

    Ctrl-C stops the workers and saves their work; the same command resumes. Closing the terminal leaves
    them working. The exit code is 0 only when every task is done.

    Example: orchestra run plan.toml -j 4
    """
    client.stay_local()
    with _interrupt_deferred() as interrupted:
        submitted = client.call(
            "submit_plan",
            path=plan,
            workers=jobs,
            rerun=list(rerun),
            fresh=fresh,
            dryRun=dry_run,
            maxChars=WHOLE,
        )
    for warning in submitted["warnings"]:
        warn(warning)
    if dry_run or detach:
        client.show(
            submitted,
            _preview if dry_run else lambda r: f"{_opening(r)}\nFollow it with: orchestra status --watch",
        )
        return 0
    return follow_to_end(client, submitted, _again(plan, jobs), bool(interrupted))


def _again(plan: str, jobs: int) -> str:
    """The command that goes on with this goal: without --fresh and --rerun, which would begin anew."""
    return shlex.join(["orchestra", "run", plan, *(["-j", str(jobs)] if jobs != _JOBS else [])])


@contextmanager
def _interrupt_deferred() -> Iterator[list[int]]:
    """Ctrl-C while workers start or stop would leave some of them running. It is only noted."""
    received: list[int] = []
    before = signal.getsignal(signal.SIGINT)
    if before != signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGINT, before)


def follow_to_end(client: Client, submitted: Reply, again: str | None, interrupted: bool = False) -> int:
    """`again` is the command that would go on with it. Without one, no next steps are offered."""
    goal_id = submitted["goalId"]
    try:
        from orchestra.integrations.cli.follow import follow

        if interrupted:
            raise KeyboardInterrupt
        if not client.as_json:
            click.echo(_opening(submitted))
        follow(client, submitted)
        client.call("dismiss_workers", goalId=goal_id, onlyIfIdle=True)
    except KeyboardInterrupt:
        click.echo("\nStopping the workers and saving their work...", err=True)
        with _interrupt_deferred():
            client.call("dismiss_workers", goalId=goal_id)
        click.echo(f"Stopped. To go on: {text.plain(again)}" if again else "Stopped.", err=True)
        client.show(_outcome(client, submitted), lambda _: "")
        return 130
    outcome = _outcome(client, submitted)
    client.show(outcome, lambda outcome: _summary(client, outcome, again))
    return 0 if all(task["state"] == "done" for task in outcome["tasks"]) else 1


def _outcome(client: Client, submitted: Reply) -> Reply:
    """Of the plan's own tasks: its goal may hold others that an earlier version of the plan had."""
    planned = {task["key"] for task in submitted["tasks"]}
    reply = client.call("wait_tasks", goalId=submitted["goalId"], timeoutMs=0, maxChars=WHOLE)
    tasks = [task for task in reply["tasks"] if task.get("key") in planned]
    return {**reply, "goalId": submitted["goalId"], "queue": submitted["queue"], "tasks": tasks}


def _opening(submitted: Reply) -> str:
    base = submitted.get("baseCommit", "")[:8]
    start = f", from {text.plain(submitted.get('baseBranch', 'HEAD'))} at {base}" if base else ""
    known = len(submitted["tasks"]) - submitted["added"]
    tasks = text.count(len(submitted["tasks"]), "task") + (
        f", {known} of them submitted before" if known else start
    )
    return f"{text.heading(text.plain(submitted['goalId']))}: {tasks}"


def _preview(reply: Reply) -> str:
    rows = [
        [text.task_name(task), text.state(task["state"]), text.plain(", ".join(task.get("after", ())), 40)]
        + [text.plain(task.get(name, ""), 50) for name in ("run", "check")]
        for task in reply["tasks"]
    ]
    return (
        f"{text.table(rows, ('TASK', 'STATE', 'AFTER', 'RUN', 'CHECK'))}\n\nA dry run: nothing was enqueued."
    )


def _summary(client: Client, outcome: Reply, again: str | None) -> str:
    tasks = outcome["tasks"]
    unfinished = [task for task in tasks if task["state"] != "done"]
    listed = tasks if len(tasks) <= _MOST_LISTED else (unfinished or tasks)[:_MOST_LISTED]
    lines = ["", text.table(_result_row(client, task) for task in listed)]
    if len(listed) < len(tasks):
        lines.append(text.dim(f"and {len(tasks) - len(listed):,} more"))
    lines += ["", f"{len(tasks) - len(unfinished):,} of {text.count(len(tasks), 'task')} done."]
    if again and (steps := _mending_steps(outcome, again) if unfinished else _landing_steps(outcome)):
        lines += [
            "Next:",
            text.table(([text.plain(step), text.dim(why)] for step, why in steps), indent="  "),
        ]
    return "\n".join(lines)


def _result_row(client: Client, task: Reply) -> list[str]:
    if "commit" in task:
        stat = client.try_call("read_task_diff", {"taskId": task["id"]}).get("diffstat")
        result = [text.diffstat(stat) if stat else "", text.plain(task.get("branch", task["commit"][:12]))]
    elif task["state"] == "done":
        result = [text.dim("no change" if "head" in task else ""), ""]
    else:
        result = [task.get("waiting", ""), text.plain(task.get("error", "").partition("\n")[0], 100)]
    return [text.task_name(task), text.state(task["state"]), *result]


def _mending_steps(outcome: Reply, again: str) -> list[tuple[str, str]]:
    steps = []
    for need in outcome["needsYou"][:3]:
        if need["state"] != "queued":
            steps.append((f"orchestra logs {need['taskId'][:8]}", f"the output of {text.task_name(need)}"))
            if "key" in need:
                steps.append(
                    (f"{again} --rerun {shlex.quote(need['key'])}", "after mending the plan or the base")
                )
        if "fix" in need:
            steps.append(
                (need["fix"], "as it is" if need["state"] != "queued" else text.plain(need["reason"], 80))
            )
    cancelled = [task for task in outcome["tasks"] if task["state"] == "cancelled"][:3]
    steps += [
        (f"orchestra retry {task['id'][:8]}", f"{text.task_name(task)} was cancelled") for task in cancelled
    ]
    return list(dict(steps).items())


def _landing_steps(outcome: Reply) -> list[tuple[str, str]]:
    tasks = outcome["tasks"]
    branches = {task["commit"]: task.get("branch", task["commit"]) for task in tasks if "commit" in task}
    if not branches:
        return []
    needed = {parent for task in tasks for parent in task.get("dependsOn", ())}
    heads = dict.fromkeys(task["head"] for task in tasks if "head" in task and task["id"] not in needed)
    tips = [branches.get(head, head[:12]) for head in heads]
    steps = [(f"orchestra diff {shlex.quote(outcome['goalId'])}", "review it")]
    return steps + ([(shlex.join(["git", "merge", *tips]), "take it")] if len(tips) <= 5 else [])
