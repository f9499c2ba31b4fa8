"""Watching a goal until it settles: a live table on a terminal, and plain lines elsewhere."""

import sys
import time
from typing import Self

import click
from rich.console import Console
from rich.live import Live
from rich.text import Text

from orchestra.errors import OrchestraError, StoreUnavailable
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, Reply

_REFRESH_MS = 300
_POOL_CHECK_SECONDS = 2.0
_BAR_WIDTH = 30
_MOST_NEEDS = 3
_GOES_ON = {
    "needs-repair": "does not fit the goal's branch, and will be repaired",
    "waited": "gave up its slot",
}


class Display:
    """A part of the terminal that is redrawn in place. In a pipe `is_live` is false, and nothing is drawn."""

    def __init__(self, enabled: bool = True) -> None:
        console = Console()
        self.is_live = enabled and sys.stdout.isatty() and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        if self.is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def height(self) -> int:
        return self._live.console.height

    def update(self, content: str) -> None:
        self._live.update(Text.from_ansi(content, no_wrap=True, overflow="ellipsis"), refresh=True)


def follow(client: Client, submitted: Reply) -> None:
    goal_id, queue = submitted["goalId"], submitted["queue"]
    # Two cursors: events such as a low disk belong to the queue, and the goal may span other queues.
    waited = cursor = submitted["cursor"]
    names = {task["id"]: text.task_name(task) for task in submitted["tasks"]}
    began, pool_checked, started = time.time() * 1000, time.monotonic(), {}
    red_base = ""
    with Display(enabled=not client.as_json) as display:
        while True:
            try:
                if time.monotonic() - pool_checked > _POOL_CHECK_SECONDS:
                    if problem := client.call("staff_goal", goalId=goal_id).get("problem"):
                        raise OrchestraError(f"The workers keep failing. The last one said:\n{problem}")
                    pool_checked = time.monotonic()
                reply = client.call(
                    "wait_tasks", goalId=goal_id, after=waited, timeoutMs=_REFRESH_MS, maxChars=50_000
                )
                waited = reply["cursor"]
                while (news := client.call("list_events", queue=queue, after=cursor))["events"]:
                    cursor = news["cursor"]
                    for event in news["events"]:
                        if event["type"] == "claimed":
                            started[event["taskId"]] = event["at"]
                        if event["type"] == "base-red":
                            red_base = _line(event, names) or ""
                        if not (display.is_live or client.as_json) and (line := _line(event, names)):
                            click.echo(line)
            except StoreUnavailable as error:
                click.echo(f"Waiting for the database: {text.plain(error)}", err=True)
                time.sleep(_POOL_CHECK_SECONDS)
                continue
            if reply["settled"]:
                return
            if display.is_live:
                table = _table(reply, started, began, display.height - 6 - _MOST_NEEDS)
                display.update(f"{click.style(red_base, fg='yellow')}\n\n{table}" if red_base else table)


def _line(event: Reply, names: dict[str, str]) -> str | None:
    if event["type"] == "disk-low":
        return text.plain(event["detail"])
    if event["type"] == "base-red":
        return f"The base is red. {text.plain(event['detail'], 600)}"
    name = names.get(event.get("taskId", ""))
    if name is None or event["type"] in ("enqueued", "unblocked", "answered"):
        return None
    if event["type"] == "asked":
        return f"{name}: asks: {text.plain(event['detail'], 300)}"
    if event["type"] == "stage":
        return f"{name}: {event['detail']}"
    if event["type"] == "reopened":
        return f"{name}: back for repair. {text.plain(event['detail'], 300)}"
    if event["type"] == "held":
        return f"{name}: waits ({event['detail']})"
    if event["type"] == "claimed":
        again = f", attempt {event['attempt']}" if event["attempt"] > 1 else ""
        return f"{name}: started on {text.plain(event['detail'])}{again}"
    state, outcome = event["state"], event.get("detail") or event["type"]
    if outcome == "question" and state == "queued":
        return f"{name}: saved its work, and waits for the answer"
    if outcome in _GOES_ON and state == "queued":
        return f"{name}: {_GOES_ON[outcome]}"
    if state == "queued":
        return f"{name}: {text.plain(outcome)}, queued again"
    return f"{name}: {state}" + ("" if outcome == state else f" ({text.plain(outcome)})")


def _table(reply: Reply, started: dict[str, int], began: float, height: int) -> str:
    now, tasks, counts = time.time() * 1000, reply["tasks"], reply["counts"]
    if len(tasks) > height:
        tasks = sorted(
            tasks,
            key=lambda task: ("claimed", "dead", "failed", "queued", task["state"]).index(task["state"]),
        )
    rows = []
    for task in tasks[: max(height, 1)]:
        is_running, since = task["state"] == "claimed", started.get(task["id"])
        until = now if is_running else task.get("updatedAt") if task["state"] != "queued" else None
        error = task.get("error", "").partition("\n")[0] if task["state"] != "done" else ""
        attempt = f"attempt {task['attempts']}" if is_running and task.get("attempts", 1) > 1 else ""
        rows.append(
            [
                text.task_name(task),
                text.stage(task) if is_running else text.state(task["state"]),
                text.ago(until, since) if since and until else "",
                text.plain(task.get("claimedBy", "") if is_running else task.get("waiting", "")),
                text.dim(text.plain(task.get("progress") or attempt or error or task.get("title", ""), 70)),
            ]
        )
    total = sum(counts.values())
    filled = _BAR_WIDTH * counts["done"] // max(total, 1)
    bar = click.style("━" * filled, fg="green") + text.dim("─" * (_BAR_WIDTH - filled))
    footer = f"{bar} {counts['done']:,}/{total:,} done  {text.ago(now, began)}  "
    footer += text.dim("Ctrl-C stops and saves")
    needs = [
        f"{text.task_name(need)}: {text.plain(need['reason'], 100)}  {text.dim(text.plain(need['fix']))}"
        for need in reply["needsYou"][:_MOST_NEEDS]
        if need["state"] in ("queued", "claimed") and "fix" in need
    ]
    return "\n".join([text.table(rows), "", *needs, footer])
