"""Commands for schedules."""

from datetime import UTC, datetime

import click

from orchestra.clock import format_duration
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command, duration, warn
from orchestra.workers.process.daemon import SERVER


@command()
@click.argument("name")
@click.argument("payload", required=False)
@click.option("--cron", metavar="EXPR", help="Five fields in quotes, or @daily and the like.")
@click.option("--every", metavar="T", callback=duration, help="An interval, such as 90s, 5m or 2h.")
@click.option("--tz", metavar="ZONE", help="The time zone of --cron.  [default: this machine's]")
@click.option("--plan", metavar="FILE", help="Run this plan as a new goal at each tick.")
@click.option("-j", "--jobs", type=click.IntRange(0, 64), help="How many workers a goal gets.  [default: 3]")
@click.option("--land", is_flag=True, help="Land each goal when it is done.")
@click.option("--queue", metavar="Q", help="Enqueue PAYLOAD here at each tick.")
@click.option(
    "--overlap",
    type=click.Choice(["skip", "allow"]),
    help="What a tick does while the last one's work is unfinished.  [default: skip]",
)
def add(client: Client, every: float | None, jobs: int | None, **arguments: str | None) -> None:
    """Add a schedule, and start the server that runs it.

    Example: orchestra schedule add nightly --cron "0 3 * * *" --plan tasks.md
    """
    every_ms = None if every is None else round(every * 1000)
    reply = client.call("add_schedule", everyMs=every_ms, workers=jobs, **arguments)
    client.show(reply, lambda reply: _added(reply["schedule"]))


@command("list")
def list_(client: Client) -> None:
    """List the schedules, with when each runs next and the result of its last run.

    Example: orchestra schedule list
    """
    reply = client.call("list_schedules", maxChars=WHOLE)
    client.show(reply, lambda reply: _table(reply["schedules"]))
    if reply["schedules"] and not client.as_json and SERVER.pid(client.home) is None:
        warn("No server runs here to tick them. Start it with `orchestra server start`.")


@command()
@click.argument("name")
def remove(client: Client, name: str) -> None:
    """Remove a schedule. What it has enqueued stays.

    Example: orchestra schedule remove nightly
    """
    client.show(client.call("remove_schedule", name=name), lambda _: f"Removed {text.plain(name)}.")


@command()
def tick(client: Client) -> int:
    """Run the schedules that are due. This is for system cron, and prints nothing if none is due.

    Example: orchestra schedule tick
    """
    reply = client.call("run_due_schedules")
    ticked = reply["schedules"]
    client.show(reply, lambda _: "\n".join(f"{text.plain(one['name'])}: {_last(one)}" for one in ticked))
    return int(any(one["lastOutcome"] == "failed" for one in ticked))


def _added(schedule: Reply) -> str:
    return f"Added {text.plain(schedule['name'])}. Its first tick is at {_moment(schedule, 'nextAt')}."


def _table(schedules: list[Reply]) -> str:
    if not schedules:
        return "No schedules. Add one with `orchestra schedule add`."
    rows = [
        [
            text.plain(one["name"], 40),
            f"{one['cron']} ({one['tz']})" if "cron" in one else f"every {_interval(one)}",
            text.plain(one.get("plan") or f"queue {one['queue']}"),
            _moment(one, "nextAt"),
            f"{_moment(one, 'lastAt')} {_last(one)}" if "lastAt" in one else "",
        ]
        for one in schedules
    ]
    return text.table(rows, ("NAME", "WHEN", "WHAT", "NEXT", "LAST"))


def _interval(schedule: Reply) -> str:
    return format_duration(schedule["everyMs"] / 1000).removesuffix("00m").removesuffix("00s")


def _moment(schedule: Reply, field: str) -> str:
    from zoneinfo import ZoneInfo

    zone = ZoneInfo(schedule["tz"]) if "tz" in schedule else None
    return f"{datetime.fromtimestamp(schedule[field] / 1000, UTC).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def _last(schedule: Reply) -> str:
    if schedule["lastOutcome"] == "failed":
        return f"{text.state('failed')}: {text.plain(schedule['lastError'])}"
    made = text.plain(schedule.get("lastGoalId") or schedule["lastTaskId"][:8])
    return f"skipped, as {made} is unfinished" if schedule["lastOutcome"] == "skipped" else f"enqueued {made}"


@click.group(commands=[add, list_, remove, tick])
def schedule() -> None:
    """Enqueue a task or run a plan at set times.

    Example: orchestra schedule add nightly --cron "0 3 * * *" --plan tasks.md
    """
