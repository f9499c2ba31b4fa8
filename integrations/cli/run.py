"""`orchestra run`: submit a plan, follow its goal, and say what came of it."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import click

from orchestra.integrations.cli import money, text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command, warn

_JOBS = 3
_MOST_LISTED = 50


@command()
@click.argument("plan")
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 64), default=_JOBS, show_default=True, help="How many workers."
)
@click.option("--budget", type=click.FloatRange(0), metavar="USD", help="The most that its agents may spend.")
@click.option("--sandbox", is_flag=True, help="Confine each task to its own files (Linux).")
@click.option("--detach", is_flag=True, help="Start the workers, and do not wait.")
@click.option("--dry-run", is_flag=True, help="Check the plan and show it. Nothing is enqueued.")
@click.option("--rerun", multiple=True, metavar="KEY", help="Replace this task and its descendants.")
@click.option("--fresh", is_flag=True, help="Begin a new goal, whatever ran before.")
def run(
    client: Client,
    plan: str,
    jobs: int,
    budget: float | None,
    sandbox: bool,
    detach: bool,
    dry_run: bool,
    rerun: tuple[str, ...],
    fresh: bool,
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
            budgetUsd=budget,
            sandbox=sandbox,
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
    return follow_to_end(client, submitted, _again(plan, jobs, sandbox), bool(interrupted))


def _again(plan: str, jobs: int, sandbox: bool) -> str:
    """The command that goes on with this goal: without --fresh and --rerun, which would begin anew."""
    flags = ["-j", str(jobs)] * (jobs != _JOBS) + ["--sandbox"] * sandbox
    return shlex.join(["orchestra", "run", plan, *flags])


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
    client.show(outcome, lambda outcome: _summary(outcome, again))
    return 0 if all(task["state"] == "done" for task in outcome["tasks"]) else 1


def _outcome(client: Client, submitted: Reply) -> Reply:
    """Of the plan's tasks and their subtasks. Its goal may hold others, from an earlier version of it."""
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
    return f"{text.heading(text.plain(submitted['goalId']))}: {tasks}"


def _preview(reply: Reply) -> str:
    rows = [
        [text.task_name(task), text.state(task["state"]), text.plain(", ".join(task.get("after", ())), 40)]
        + [text.plain(line, 50) for line in (_work(task), task.get("check", ""))]
        for task in reply["tasks"]
    ]
    return (
        f"{text.table(rows, ('TASK', 'STATE', 'AFTER', 'RUN', 'CHECK'))}\n\nA dry run: nothing was enqueued."
    )


def _work(task: Reply) -> str:
    if "prompt" in task:
        return f"{task.get('agent', 'agent')}: {task['prompt']}"
    return f"approval: {task['approval']}" if "approval" in task else str(task.get("run", ""))


def _summary(outcome: Reply, again: str | None) -> str:
    tasks = outcome["tasks"]
    unfinished = [task for task in tasks if task["state"] != "done"]
    listed = tasks if len(tasks) <= _MOST_LISTED else (unfinished or tasks)[:_MOST_LISTED]
    lines = ["", text.table(_result_row(task) for task in listed)]
    if len(listed) < len(tasks):
        lines.append(text.dim(f"and {len(tasks) - len(listed):,} more"))
    for task in listed:
        cautions = money.cautions(task.get("receipt", {})).items()
        lines += [text.dim(f"{text.task_name(task)} {label}: {items}") for label, items in cautions]
    lines += ["", f"{len(tasks) - len(unfinished):,} of {text.count(len(tasks), 'task')} done."]
    if outcome["bill"]["runs"]:
        lines.append(f"Bill: {money.spend(outcome['bill'])}.")
    if again and (steps := _mending_steps(outcome, again) if unfinished else _landing_steps(outcome)):
        lines += [
            "Next:",
            text.table(([text.plain(step), text.dim(why)] for step, why in steps), indent="  "),
        ]
    return "\n".join(lines)


def _result_row(task: Reply) -> list[str]:
    receipt = task.get("receipt")
    if receipt and "commit" in task:
        result = [text.diffstat(receipt), text.plain(task.get("branch", task["commit"][:12]))]
    elif task["state"] == "done":
        result = [text.dim("no change" if "head" in task else ""), ""]
    else:
        result = [task.get("waiting", ""), text.plain(task.get("error", "").partition("\n")[0], 100)]
    attempts = text.count(task["attempts"], "attempt") if task["attempts"] > 1 else ""
    evidence = [money.verification(receipt), attempts, money.receipt_cost(receipt)] if receipt else [""] * 3
    return [text.task_name(task), text.state(task["state"]), result[0], *evidence, result[1]]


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
                (need["fix"], "as it is" if need["state"] != "queued" else text.plain(need["reason"], 200))
            )
    cancelled = [task for task in outcome["tasks"] if task["state"] == "cancelled"][:3]
    steps += [
        (f"orchestra retry {task['id'][:8]}", f"{text.task_name(task)} was cancelled") for task in cancelled
    ]
    return list(dict(steps).items())


def _landing_steps(outcome: Reply) -> list[tuple[str, str]]:
    if not any("commit" in task for task in outcome["tasks"]):
        return []
    goal = shlex.quote(outcome["goalId"])
    return [(f"orchestra diff {goal}", "review it"), (f"orchestra land {goal}", "take it")]
