"""Commands that look at many tasks at once: `status`, `list` and `events`."""

import json
import shlex
import time
from datetime import datetime
from pathlib import Path

import click

from orchestra.integrations.cli import money, text
from orchestra.integrations.cli.base import Client, Reply, command

STATES = ("queued", "claimed", "done", "failed", "dead", "cancelled")


@command()
@click.option("--watch", is_flag=True, help="Keep refreshing until you press Ctrl-C.")
def status(client: Client, watch: bool) -> None:
    """Show what needs you, and the goals, queues, running tasks and workers.

    Example: orchestra status --watch
    """
    if not watch:
        client.show(client.call("get_status"), _render_status)
        return
    from orchestra.integrations.cli.follow import Display

    client.stay_local()
    with Display(enabled=not client.as_json) as display:
        shown = None
        while True:
            reply = client.call("get_status")
            news = (
                reply["queues"],
                reply["needsYou"],
                len(reply["workers"]),
                reply["statuses"],
                reply.get("failingAlerts"),
            )
            if display.is_live:
                display.update(_render_status(reply))
            elif shown != (shown := news):
                client.show(reply, lambda reply: _render_status(reply) + "\n")
            time.sleep(1)


def _render_status(reply: Reply) -> str:
    def paused(group: Reply) -> str:
        return click.style("paused", fg="yellow") if group["paused"] else ""

    def left_out(name: str, columns: int) -> list[list[str]]:
        return [[text.dim(f"and {reply[name]} more"), *[""] * (columns - 1)]] if reply.get(name) else []

    now = reply["now"]
    sections = {
        "Needs you": [
            [text.task_name(need), text.plain(need["reason"], 160), text.dim(text.plain(need.get("fix", "")))]
            for need in reply["needsYou"]
        ]
        + left_out("needsLeftOut", 3),
        "Not landed": [
            [text.plain(goal["id"]), text.plain(goal["landingError"], 300)]
            for goal in reply["goals"]
            if goal["canLand"] and "landingError" in goal
        ],
        "Alerts are not getting through": _failing_alerts(reply.get("failingAlerts")),
        "Claims paused": [[text.plain(reason)] for reason in reply["lowDisks"]],
        "Goals": [
            [
                text.plain(goal["id"]),
                text.counts(goal["counts"]),
                money.spend(goal["bill"]) if goal["bill"]["runs"] else "",
                text.dim(text.plain(goal["directory"])),
                paused(goal),
            ]
            for goal in reply["goals"]
        ]
        + left_out("goalsLeftOut", 5),
        "Queues": [
            [text.plain(one["queue"]), text.counts(one["counts"]), paused(one)] for one in reply["queues"]
        ],
        "Running": [
            [
                text.task_name(task),
                text.plain(task["queue"]),
                text.plain(task["claimedBy"]),
                text.stage(task),
                _summary(task),
            ]
            for task in reply["running"]
        ],
        "Workers": [
            [
                *(text.plain(worker[name]) for name in ("host", "name", "queue")),
                text.count(worker["slots"], "slot"),
                f"pid {worker['pid']}",
                f"heartbeat {text.ago(now, worker['seenAt'])} ago",
                "" if worker["alive"] else click.style("lost", fg="red"),
            ]
            for worker in reply["workers"]
        ],
        "Panes": [
            [text.plain(one["label"]), text.dim(text.plain(one["key"])), _said(one)]
            for one in reply["statuses"]
        ],
    }
    shown = [
        f"{text.heading(title)}\n{text.table(rows, indent='  ')}" for title, rows in sections.items() if rows
    ]
    if step := _next_step(reply):
        shown.append(text.next_command(step))
    return "\n\n".join(shown) or "No tasks yet. Try `orchestra demo`, or `orchestra run plan.toml`."


def _failing_alerts(failing: Reply | None) -> list[list[str]]:
    if not failing:
        return []
    counts = f"{failing['waiting']} to try again, {failing['lost']} given up"
    return [[f"notify.command {text.plain(failing['error'], 200)}", counts, text.dim("orchestra doctor")]]


def _next_step(reply: Reply) -> str | None:
    if fix := next((need["fix"] for need in reply["needsYou"] if "fix" in need), None):
        return str(fix)
    served = {worker["queue"] for worker in reply["workers"] if worker["alive"]}
    # Those of the repository that the person is in come first.
    for goal in sorted(reply["goals"], key=lambda goal: not Path.cwd().is_relative_to(goal["directory"])):
        name, is_live = shlex.quote(goal["id"]), goal["counts"]["queued"] or goal["counts"]["claimed"]
        if is_live and goal["paused"]:
            return f"orchestra resume {name}"
        if is_live and goal["queue"] not in served:
            is_here = goal.get("plan") and Path(goal["directory"]) == Path.cwd()
            again = f"orchestra run {shlex.quote(goal['plan'])}" if is_here else None
            return again or f"orchestra worker --queue {shlex.quote(goal['queue'])}"
        if goal["canLand"] and not (is_live or goal.get("landWhenDone")):
            return f"orchestra land {name}{' --repair' if 'landingError' in goal else ''}"
    return "orchestra status --watch" if reply["running"] else None


def _said(status: Reply) -> str:
    percent = f"{status['percent']}% " if "percent" in status else ""
    return percent + text.plain(status["text"], 200)


@command("list")
@click.argument("name", metavar="[QUEUE|GOAL]", required=False)
@click.option("--state", type=click.Choice(STATES), help="List only the tasks in this state.")
def list_(client: Client, name: str | None, state: str | None) -> None:
    """List the tasks of a queue, of a goal, or of all queues.

    Example: orchestra list build --state dead
    """

    def render(reply: Reply) -> str:
        rows = [
            [
                task["id"][:8],
                text.plain(task["queue"], 30),
                text.plain(task.get("key", ""), 30),
                text.state(task["state"]) + (f" ({task['waiting']})" if "waiting" in task else ""),
                f"{task['attempts']}/{task['maxAttempts']}",
                _summary(task),
            ]
            for task in reply["tasks"]
        ]
        return text.table(rows, ("ID", "QUEUE", "KEY", "STATE", "TRIES", "TITLE")) if rows else "No tasks."

    client.show(client.call("browse_tasks", name=name, state=state), render)


def _summary(task: Reply) -> str:
    return text.plain(task.get("progress") or task["title"] or task["payload"][:200], 50)


@command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new events.")
@click.option("--after", type=click.IntRange(0), default=0, metavar="SEQ", help="Start after this event.")
@click.option("--queue", help="Print only this queue's events.")
@click.option("--goal", help="Print only this goal's events.")
@click.option("--task", help="Print only this task's events.")
def events(
    client: Client, follow: bool, after: int, queue: str | None, goal: str | None, task: str | None
) -> None:
    """Print the event log, oldest first. With --json and --follow, each line is one JSON reply.

    Example: orchestra events -f --queue build
    """
    if follow:
        client.stay_local()
    gathered: list[Reply] = []
    while True:
        reply = client.call(
            "list_events", after=after, queue=queue, goalId=goal, taskId=task, waitMs=60_000 * follow
        )
        if client.as_json and not follow:
            gathered += reply["events"]
        elif reply["events"]:
            client.show(reply, lambda reply: "\n".join(map(_render_event, reply["events"])))
        if reply["cursor"] == after and not follow:
            break
        after = reply["cursor"]
    if client.as_json:
        click.echo(json.dumps(reply | {"events": gathered}))


def _render_event(event: Reply) -> str:
    when = datetime.fromtimestamp(event["at"] / 1000).strftime("%m-%d %H:%M:%S")
    about = f"{event.get('taskId', '')[:8]:8}  {text.plain(event.get('queue') or event.get('goalId', ''))}"
    after = f"  {text.state(event['state'])}" if "state" in event else ""
    detail = (
        f"  {text.plain(event['detail'], 80)}"
        if event.get("detail") not in (None, event.get("state"))
        else ""
    )
    stamp = text.dim(f"{event['seq']:>6}  {when}")
    return f"{stamp}  {event['type']:<10} {about}{after}{detail}"
