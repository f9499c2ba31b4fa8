"""Commands that add, stop, retry, approve and answer tasks."""

from pathlib import Path

import click

from orchestra.errors import InvalidInput
from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, Reply, command, duration, ms, warn


@command()
@click.argument("queue")
@click.argument("payload", required=False)
@click.option("--from", "source", type=click.Path(path_type=Path), help="Read the payload from a file.")
@click.option("--title", help="Shown in lists, and the subject of its commit.")
@click.option("--kind", help="A label of your own.")
@click.option("--priority", type=int, help="Higher runs first.")
@click.option("--max-attempts", type=click.IntRange(1), help="Give up after this many attempts. [default: 5]")
@click.option("--lease", callback=duration, metavar="TIME", help="How long a claim lasts. [default: 30s]")
@click.option("--delay", callback=duration, metavar="TIME", help="Wait this long before it can run.")
@click.option("--dedupe-key", help="Add nothing if an unfinished task has this key.")
@click.option(
    "--after", multiple=True, metavar="TASK", help="A dependency. Repeat it, or list ids with commas."
)
@click.option("--goal", help="A label that groups tasks.")
def enqueue(
    client: Client,
    queue: str,
    payload: str | None,
    source: Path | None,
    after: tuple[str, ...],
    lease: float | None,
    delay: float | None,
    **more: str | int | None,
) -> None:
    """Add a task, and print its id. A PAYLOAD of - reads standard input.

    Example: orchestra enqueue build src/api --title "Build the API" --priority 5
    """
    from orchestra import files, limits

    if source and payload is not None:
        raise InvalidInput("Give a PAYLOAD or --from FILE, not both.")
    if source:
        payload = files.read_text(source, keep_line_ends=True, limit=limits.PAYLOAD_BYTES)
    elif payload == "-":
        payload = files.read_input(limits.PAYLOAD_BYTES)
    reply = client.call(
        "enqueue_task",
        queue=queue,
        payload=payload or "",
        title=more["title"],
        kind=more["kind"],
        priority=more["priority"],
        maxAttempts=more["max_attempts"],
        visibilityTimeoutMs=ms(lease),
        delayMs=ms(delay),
        dedupeKey=more["dedupe_key"],
        dependsOn=[name.strip() for names in after for name in names.split(",")],
        goalId=more["goal"],
    )
    if reply.get("deduplicated") and not client.as_json:
        click.echo("A live task has that dedupe key, so nothing was added. This is its id:", err=True)
    client.show(reply, lambda reply: str(reply["id"]))


@command()
@click.argument("task")
def cancel(client: Client, task: str) -> None:
    """Cancel a task. If it is running, its processes end and its work is saved.

    Example: orchestra cancel export/api
    """
    client.show(client.call("cancel_task", taskId=task), lambda r: f"Cancelled {text.task_name(r['task'])}.")


@command()
@click.argument("names", metavar="TASK...|GOAL", nargs=-1, required=True)
@click.option("-m", "--feedback", help="Tell the next attempt this.")
@click.option("--accept-red", is_flag=True, help="Accept the failures that the goal's base has.")
def retry(client: Client, names: tuple[str, ...], feedback: str | None, accept_red: bool) -> None:
    """Retry failed, dead or cancelled tasks, or all those of a goal. This unblocks their dependents.

    Example: orchestra retry api -m "The fixture moved to tests/data"
    """

    def render(reply: Reply) -> str:
        what = (
            text.task_name(reply["task"]) if reply["retried"] == 1 else text.count(reply["retried"], "task")
        )
        return f"Queued {what} again.{text.worker_panes(reply)}"

    client.show(
        client.call("retry_task", taskId=list(names), feedback=feedback, acceptRed=accept_red), render
    )


@command()
@click.argument("task")
def drop(client: Client, task: str) -> None:
    """Take a task and its descendants out of their goal, so that they do not land. Their work is kept.

    Example: orchestra drop export/docs
    """
    reply = client.call("drop_task", taskId=task)
    if "warning" in reply:
        warn(reply["warning"])
    names = ", ".join(map(text.task_name, reply["tasks"]))
    client.show(
        reply,
        lambda _: f"Dropped {names}. `orchestra show` says where the work is.{text.worker_panes(reply)}",
    )


@command()
@click.argument("name", metavar="QUEUE|GOAL")
def pause(client: Client, name: str) -> None:
    """Stop workers from claiming the tasks of a queue or a goal. Running tasks continue.

    Example: orchestra pause build
    """
    client.show(client.call("pause_queue", queue=name), lambda reply: f"Paused {_group(reply)}.")


@command()
@click.argument("name", metavar="QUEUE|GOAL")
def resume(client: Client, name: str) -> None:
    """Let workers claim the tasks of a paused queue or goal again.

    Example: orchestra resume build
    """
    reply = client.call("pause_queue", queue=name, paused=False)
    client.show(reply, lambda reply: f"Resumed {_group(reply)}.{text.worker_panes(reply)}")


@command()
@click.argument("name", metavar="QUEUE|GOAL")
def purge(client: Client, name: str) -> None:
    """Delete the finished tasks that no unfinished task depends on. Their commits stay in git.

    Example: orchestra purge build
    """
    client.show(
        client.call("purge_queue", queue=name), lambda r: f"Removed {text.count(r['removed'], 'task')}."
    )


def _group(reply: Reply) -> str:
    return text.plain(f"the goal {reply['goalId']}" if "goalId" in reply else f"the queue {reply['queue']}")


@command()
@click.argument("task")
@click.option("-m", "--message", help="A note for the tasks that depend on it.")
def approve(client: Client, task: str, message: str | None) -> None:
    """Approve an approval task, so that the tasks that depend on it can start.

    Example: orchestra approve export/ship
    """
    reply = client.call("approve_task", taskId=task, note=message)
    client.show(reply, lambda reply: f"Approved {text.task_name(reply['task'])}.{text.worker_panes(reply)}")


@command()
@click.argument("task")
@click.option("-m", "--message", help="The reason for rejecting it.")
def reject(client: Client, task: str, message: str | None) -> None:
    """Reject an approval task. The tasks that depend on it wait, and `retry` asks again.

    Example: orchestra reject ship -m "Not before the release"
    """
    reply = client.call("reject_task", taskId=task, reason=message)
    client.show(reply, lambda reply: f"Rejected {text.task_name(reply['task'])}.")


@command()
@click.argument("task")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
def answer(client: Client, task: str, words: tuple[str, ...]) -> None:
    """Answer the question that a task has asked. `status` lists the questions.

    Example: orchestra answer api "Use semicolons"
    """
    reply = client.call("answer_question", taskId=task, answer=" ".join(words))
    client.show(reply, lambda reply: f"Answered {text.task_name(reply['task'])}.{text.worker_panes(reply)}")


@command()
@click.argument("task")
@click.option("-m", "--feedback", required=True, help="What should be different.")
def redo(client: Client, task: str, feedback: str) -> None:
    """Send a finished task back with feedback. The tasks after it run again too.

    Example: orchestra redo api -m "Stream the rows"
    """

    def render(reply: Reply) -> str:
        others = f", with {text.count(reply['descendants'], 'task')} after it" if reply["descendants"] else ""
        return f"Sent {text.task_name(reply['task'])} back{others}.{text.worker_panes(reply)}"

    client.show(client.call("redo_task", taskId=task, feedback=feedback), render)
