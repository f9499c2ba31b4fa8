"""Commands for approving, answering and sending back."""

import click

from orchestra.integrations.cli import text
from orchestra.integrations.cli.base import Client, Reply, command


@command()
@click.argument("task")
@click.option("-m", "--message", help="The tasks after it are told this.")
def approve(client: Client, task: str, message: str | None) -> None:
    """Give an approval task your yes, so that the tasks after it start.

    Example: orchestra approve export/ship
    """
    reply = client.call("approve_task", taskId=task, note=message)
    client.show(reply, lambda reply: f"Approved {text.task_name(reply['task'])}.{text.crew(reply)}")


@command()
@click.argument("task")
@click.option("-m", "--message", help="Why.")
def reject(client: Client, task: str, message: str | None) -> None:
    """Give an approval task your no. The tasks after it wait, and `retry` asks again.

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
    client.show(reply, lambda reply: f"Answered {text.task_name(reply['task'])}.{text.crew(reply)}")


@command()
@click.argument("task")
@click.option("-m", "--feedback", required=True, help="What should be different.")
def redo(client: Client, task: str, feedback: str) -> None:
    """Send a finished task back with feedback. The tasks after it run again too.

    Example: orchestra redo api -m "Stream the rows"
    """

    def render(reply: Reply) -> str:
        others = f", with {text.count(reply['descendants'], 'task')} after it" if reply["descendants"] else ""
        return f"Sent {text.task_name(reply['task'])} back{others}.{text.crew(reply)}"

    client.show(client.call("redo_task", taskId=task, feedback=feedback), render)
