"""`orchestra run`: submit a plan, follow its goal, and say what came of it."""

import contextlib
import shlex

import click

from orchestra.errors import listing
from orchestra.integrations.cli import signals, summary, text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command, warn
from orchestra.integrations.cli.land import land_and_repair, show_landing
from orchestra.locks import try_holding

_FEW = 10
_JOBS = 3


@command()
@click.argument("plan")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 64),
    default=_JOBS,
    show_default=True,
    help="Run this many workers.",
)
@click.option("--budget", type=click.FloatRange(0), metavar="USD", help="Limit what its agents spend.")
@click.option("--sandbox", is_flag=True, help="Confine each task to its own files (Linux).")
@click.option("--land", is_flag=True, help="When the tasks are done, land them, with repairs if needed.")
@click.option("--tick", is_flag=True, help="With --land, mark the landed tasks as done in their list.")
@click.option("--format", metavar="NAME", help="Read the file as this tool's list, such as speckit or kiro.")
@click.option("--accept-red", is_flag=True, help="Accept check failures that the base branch already has.")
@click.option("--detach", is_flag=True, help="Start the workers, and do not wait.")
@click.option("--dry-run", is_flag=True, help="Check the plan and show it. Nothing is enqueued.")
@click.option("--rerun", multiple=True, metavar="KEY", help="Replace this task and its descendants.")
@click.option("--fresh", is_flag=True, help="Start a new goal, even if this plan has run before.")
def run(
    client: Client,
    plan: str,
    jobs: int,
    budget: float | None,
    sandbox: bool,
    land: bool,
    tick: bool,
    format: str | None,
    accept_red: bool,
    detach: bool,
    dry_run: bool,
    rerun: tuple[str, ...],
    fresh: bool,
) -> int:
    """Run a plan's tasks, each in its own checkout, on workers in panes.

    PLAN is a plan in TOML or JSON, a Markdown list, or a list from spec-kit, Kiro, OpenSpec, Task Master,
    Ralph or beads.

    Ctrl-C stops the workers and saves their work; the same command resumes. Closing the terminal leaves
    them working. The exit code is 0 only when every task is done, and with --land has landed.

    Example: orchestra run tasks.md -j 4 --land
    """
    client.stay_local()
    with signals.interrupt_deferred() as interrupted:
        submitted = client.call(
            "submit_plan",
            path=plan,
            workers=jobs,
            budgetUsd=budget,
            sandbox=sandbox,
            land=land,
            tick=tick,
            format=format,
            acceptRed=accept_red,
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
    # The command that resumes this goal. It omits --fresh and --rerun, which would start over.
    flags = ["-j", str(jobs)] * (jobs != _JOBS) + ["--format", format or ""] * bool(format)
    flags += ["--sandbox"] * sandbox + ["--land"] * land + ["--tick"] * tick
    again = shlex.join(["orchestra", "run", plan, *flags])
    return follow_to_end(client, submitted, again, bool(interrupted), land)


def follow_to_end(
    client: Client, submitted: Reply, again: str | None, interrupted: bool = False, land: bool = False
) -> int:
    """Follow a goal and print its summary. `again` is the command that resumes it, if there is one."""
    goal_id, landing = submitted["goalId"], None
    try:
        from orchestra.integrations.cli.follow import follow

        if interrupted:
            raise KeyboardInterrupt
        if not client.as_json:
            click.echo(_opening(submitted))
        # While this is held, the server leaves the landing to us.
        with try_holding(client.home.landing_lock(goal_id)) if land else contextlib.nullcontext():
            follow(client, submitted)
            client.call("dismiss_workers", goalId=goal_id, onlyIfIdle=True)
            if land:
                landing = land_and_repair(client, {"goalId": goal_id, "repair": True})
    except KeyboardInterrupt:
        click.echo("\nStopping the workers and saving their work...", err=True)
        with signals.interrupt_deferred():
            if land:
                client.call("land_when_done", goalId=goal_id, on=False)
            client.call("dismiss_workers", goalId=goal_id)
        click.echo(f"Stopped. To go on: {text.plain(again)}" if again else "Stopped.", err=True)
        client.show(_outcome(client, submitted), lambda _: "")
        return 130
    outcome = _outcome(client, submitted) | ({"landing": landing} if landing else {})
    step = (again and summary.next_step(outcome, again)) or ""
    client.show(outcome, lambda _: summary.render(outcome, step))
    if not client.as_json:
        if landing and landing.get("code") != "nothing-to-land":
            click.echo()
            show_landing(landing)
        if step:
            click.echo(step)
    return 1 if summary.unfinished(outcome) or summary.failed_landing(outcome) else 0


def _outcome(client: Client, submitted: Reply) -> Reply:
    """The results of the plan's tasks and subtasks, without tasks from earlier versions of the plan."""
    planned = {task["key"] for task in submitted["tasks"]}
    reply = client.call("wait_tasks", goalId=submitted["goalId"], timeoutMs=0, maxChars=WHOLE)
    ledger = client.call("get_receipts", goalId=submitted["goalId"])
    receipts = {receipt["taskId"]: {"receipt": receipt} for receipt in ledger["receipts"]}
    tasks = [
        task | receipts.get(task["id"], {})
        for task in reply["tasks"]
        if task.get("key") in planned or "parentId" in task
    ]
    about = {name: submitted[name] for name in ("goalId", "queue")}
    return {**reply, **about, "tasks": tasks, "bill": ledger["bill"]}


def _opening(submitted: Reply) -> str:
    base = submitted.get("baseCommit", "")[:8]
    start = f", from {text.plain(submitted.get('baseBranch', 'HEAD'))} at {base}" if base else ""
    known = len(submitted["tasks"]) - submitted["added"]
    tasks = text.count(len(submitted["tasks"]), "task") + (
        f", {known} of them submitted before" if known else start
    )
    return f"{text.heading(text.plain(submitted['goalId']))}: {tasks}{_read_as(submitted)}"


def _read_as(reply: Reply) -> str:
    return f" (read as {reply['format']})" if "format" in reply else ""


def _preview(reply: Reply) -> str:
    tasks = reply["tasks"]
    rows = [
        [
            *(text.task_name(task), text.state(task["state"]), str(task.get("step", ""))),
            text.plain(listing(task.get("after", ()), 6)),
            *(text.plain(line, 50) for line in (_work(task), task.get("check", ""))),
        ]
        for task in tasks
    ]
    parts = [
        f"{text.heading(text.plain(reply['name']))}: {text.count(len(tasks), 'task')}{_read_as(reply)}",
        text.table(rows, ("TASK", "STATE", "STEP", "AFTER", "RUN", "CHECK")),
    ]
    if reply["skipped"]:
        done = [x["key"] for x in reply["skipped"] if x["reason"] == "done"]
        skipped = (
            [f"line {x['line']}", text.plain(x["key"]), text.plain(x["reason"]), text.plain(x["title"], 60)]
            for x in reply["skipped"]
            if x["reason"] != "done" or len(done) <= _FEW
        )
        rest = f"  {len(done)} done: {text.plain(listing(done, _FEW))}" if len(done) > _FEW else ""
        parts.append("\n".join(filter(None, ("Skipped:", text.table(skipped, indent="  "), rest))))
    if lenient := [task["key"] for task in tasks if task.get("expectChange") is False]:
        parts.append(f"Done even if no file changes: {text.plain(listing(lenient, 50))}")
    steps = text.count(max(task.get("step", 0) for task in tasks), "step")
    parts.append(f"{steps}, with up to {text.count(reply['mostAtOnce'], 'task')} at once.")
    return "\n\n".join(parts) + " A dry run: nothing was enqueued."


def _work(task: Reply) -> str:
    if "prompt" in task:
        return f"{task.get('agent', 'agent')}: {task['prompt']}"
    return f"approval: {task['approval']}" if "approval" in task else str(task.get("run", ""))
