"""Commands that look at one task."""

import re
import sys
import time

import click

from orchestra.errors import NotFound
from orchestra.integrations.cli import money, text
from orchestra.integrations.cli.base import WHOLE, Client, Reply, command

_FOLLOW_SECONDS = 0.2
_SPEC_FIELDS = ("setup", "run", "prompt", "approval", "check", "feedback")
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@command()
@click.argument("task")
def show(client: Client, task: str) -> None:
    """Show a task and its attempts. TASK is an id, a unique prefix of one, a key, or goal/key.

    TASK is an id, a unique prefix of one, a key, or goal/key.

    Example: orchestra show export/api
    """
    explained = client.call("explain_task", taskId=task)
    reply = {"ok": True, "task": _task(client, explained["taskId"])}
    client.show(reply, lambda reply: _describe(reply["task"], explained))


def _describe(task: Reply, explained: Reply) -> str:
    facts = {
        "state": f"{text.state(task['state'])}. {_advice(explained, ' ')}",
        **{name: text.plain(task.get(name) or "", 200) for name in ("id", "key", "title", "queue")},
        "goal": text.plain(task.get("goalId", "")),
        "after": " ".join(parent[:8] for parent in task.get("dependsOn", [])),
        **{name: text.plain(task.get("spec", {}).get(name, ""), 200) for name in _SPEC_FIELDS},
        **{
            name: text.plain(task.get(name) or "", 200)
            for name in ("payload", "progress", "result", "commit", "branch")
        },
        "attempts": f"{task['attempts']} of {task['maxAttempts']}",
        **(_receipt_facts(task["receipt"]) if "receipt" in task else {}),
    }
    parts = [text.table([text.dim(name), value] for name, value in facts.items() if value)]
    for attempt in task["history"]:
        took = text.ago(attempt.get("endedAt", time.time() * 1000), attempt["startedAt"])
        where = f" on {attempt['host']}" if "host" in attempt else ""
        title = f"Attempt {attempt['number']}: {attempt.get('outcome', 'running')}"
        labels = {
            **{name: name for name in ("agent", "account", "model")},
            "conversationId": "conversation",
            "error": "error",
            "savedRef": "saved",
            "keptTree": "tree kept",
            "feedback": "feedback",
            "log": "log",
        }
        rows = [
            [text.dim("" if number else label), text.plain(line, 500)]
            for name, label in labels.items()
            for number, line in enumerate(list(filter(str.strip, attempt.get(name, "").splitlines()))[:6])
        ]
        if attempt.get("ranAgent"):
            cost = money.cost(attempt.get("costUsd"), 1, 0, attempt.get("isEstimate", False))
            rows.append([text.dim("used"), _usage(cost, attempt)])
        parts.append(f"\n{text.heading(title)} ({took}, {text.plain(attempt['worker'] + where)})")
        parts += [text.table(rows, indent="  ")] if rows else []
    return "\n".join(parts)


def _receipt_facts(receipt: Reply) -> dict[str, str]:
    return {
        "changed": text.diffstat(receipt) if receipt["files"] else "",
        "evidence": money.verification(receipt),
        "review": text.plain(_review(receipt), 300),
        "worked by": text.plain(", ".join(receipt.get("workedBy", ())), 300),
        "used": _usage(money.receipt_cost(receipt), receipt) if receipt["runs"] else "",
        **money.cautions(receipt),
    }


def _review(receipt: Reply) -> str:
    if "reviewVerdict" not in receipt:
        return ""
    return f"{receipt['reviewVerdict']} by {receipt['reviewer']}: {receipt.get('reviewSummary', '')}"


def _usage(cost: str, record: Reply) -> str:
    return f"{cost}, {text.count(record['tokens'], 'token')}" if "tokens" in record else cost


@command()
@click.argument("task")
def why(client: Client, task: str) -> None:
    """Explain why a task is waiting or has failed, and what you can do about it.

    Example: orchestra why export/format
    """

    def render(reply: Reply) -> str:
        if reply["state"] in ("failed", "dead", "cancelled"):  # The reason says which.
            return f"{text.task_name(reply)} {_advice(reply, chr(10)).removeprefix('It ')}"
        waiting = f" ({reply['waiting']})" if "waiting" in reply else ""
        return f"{text.task_name(reply)} is {text.state(reply['state'])}{waiting}. {_advice(reply, chr(10))}"

    client.show(client.call("explain_task", taskId=task), render)


def _advice(explained: Reply, separator: str) -> str:
    fix = f"{separator}Try: {text.plain(explained['fix'])}" if "fix" in explained else ""
    return text.plain(explained["reason"]) + fix


@command()
@click.argument("task")
@click.option(
    "-f", "--follow", is_flag=True, help="Keep printing until the task ends, including its retries."
)
@click.option("--attempt", type=click.IntRange(1), help="Print this attempt. [default: the last]")
def logs(client: Client, task: str, follow: bool, attempt: int | None) -> None:
    """Print the output of a task's attempt.

    Example: orchestra logs api -f
    """
    if client.as_json:
        client.show(client.call("read_task_log", taskId=task, attempt=attempt, since=0, maxChars=WHOLE), str)
        return
    task_id = client.call("explain_task", taskId=task)["taskId"]
    if not follow:
        _print_log(client, task_id, attempt, follow)
        return
    client.stay_local()
    number = attempt or max(len(_task(client, task_id)["history"]), 1)
    first = number
    while True:
        found = _task(client, task_id)
        if number <= len(found["history"]):
            if number > first:
                click.echo(text.dim(f"--- attempt {number} ---"), err=True)
            _print_log(client, task_id, number, follow)
            if attempt:
                return
            number += 1
        elif found["state"] in ("queued", "claimed"):
            time.sleep(_FOLLOW_SECONDS)
        elif number == first:
            raise NotFound(f"The task is {found['state']}, and has no attempt {number}.")
        else:
            return


def _task(client: Client, task_id: str) -> Reply:
    if found := client.call("get_task", taskId=task_id, maxChars=WHOLE)["task"]:
        return dict(found)
    raise NotFound(f"The task {task_id} has been purged.")


def _print_log(client: Client, task_id: str, attempt: int | None, follow: bool) -> None:
    cursor = 0
    while True:
        reply = client.call("read_task_log", taskId=task_id, attempt=attempt, since=cursor, maxChars=1 << 20)
        if reply["skipped"]:
            click.echo(f"\n[{reply['skipped']:,} bytes were dropped here]")
        _write(reply["output"])
        is_caught_up, attempt, cursor = reply["cursor"] == cursor, reply["attempt"], reply["cursor"]
        if is_caught_up and not (follow and reply["running"]):
            return
        if is_caught_up:
            time.sleep(_FOLLOW_SECONDS)


@command()
@click.argument("name", metavar="TASK|GOAL")
@click.option("--attempt", type=click.IntRange(1), help="Show the saved work of this attempt.")
@click.option("--stat", is_flag=True, help="Show only the paths and the totals.")
def diff(client: Client, name: str, attempt: int | None, stat: bool) -> None:
    """Show what a task or a goal changed. For a task that is not done, show its saved work.

    Example: orchestra diff export
    """
    try:
        about = {"taskId": client.call("explain_task", taskId=name)["taskId"]}
    except NotFound as no_task:
        about = {"goalId": name}
        if not client.try_call("list_events", {**about, "after": WHOLE})["ok"]:
            raise NotFound(str(no_task).replace("no task", "no task or goal")) from None
    reply = client.call("read_task_diff", **about, attempt=attempt, maxChars=WHOLE)
    if client.as_json or stat:
        client.show(
            reply,
            lambda r: "\n".join([*map(text.plain, r["diffstat"]["paths"]), text.diffstat(r["diffstat"])]),
        )
    elif not reply["diff"]:
        click.echo("No change.", err=True)
    elif sys.stdout.isatty():
        click.echo(re.sub("(?m)^[-+@].*", _colour_line, text.plain_lines(reply["diff"])), nl=False)
    else:
        _write(reply["diff"])


def _colour_line(line: re.Match[str]) -> str:
    return click.style(line[0], fg=_DIFF_COLOURS[line[0][0]])


def _write(output: str) -> None:
    """Print a task's output. Control characters are escaped on a terminal, but not in a pipe."""
    sys.stdout.buffer.write(
        (text.program_output(output) if sys.stdout.isatty() else output).encode(errors="replace")
    )
    sys.stdout.buffer.flush()
