"""The message of a task's one commit: a subject, what was done and why, and a trailer that names the task."""

import re
import textwrap
from collections.abc import Sequence

from orchestra.queue.task import Task
from orchestra.workers.git.command import Git, is_known

TRAILER = "Orchestra-Task: "
# Of the commits that hold unfinished work.
UNFINISHED = "Work of task "
_LONGEST_PART = 2000
_WIDTH = 72


def plain(task: Task, prompt: str | None) -> str:
    """For what the task left uncommitted."""
    return _with_trailer(subject_of(task.title, prompt, task.name), task)


def own(git: Git, start: str, head: str) -> list[str]:
    """The messages that the task wrote itself, oldest first."""
    options = ("--reverse", "--first-parent", "--no-merges", "--no-commit-header", "--format=%B%x00")
    if is_known(head) and git.parents(head) == [start] and task_ids(git.message(head)):
        return []  # Its only commit is ours.
    found = git.run("rev-list", *options, head, f"^{start}")
    messages = (message.strip() for message in found.split("\0"))
    return [one for one in messages if one and not (one.startswith(UNFINISHED) or task_ids(one))]


def compose(task: Task, written: Sequence[str], result: str | None) -> str:
    prompt = (task.spec and task.spec.prompt) or ""
    subject, body = subject_of(task.title, prompt, task.name), ""
    if len(written) == 1:
        subject, _, body = written[0].partition("\n")
    parts = [body.strip()]
    if not body.strip():
        is_prose = not (task.spec and task.spec.result_schema is not None)
        said = _paragraphs(result) if is_prose and result and result.strip() != "ok" else ""
        steps = "\n".join(f"- {one.splitlines()[0]}" for one in written) if written[1:] else ""
        parts = [said or steps, _what_was_asked(task, subject)]
    text = "\n\n".join(filter(None, parts)) or f"Made by the task {task.name}" + (
        f" of {task.goal_id}." if task.goal_id else "."
    )
    return _with_trailer(f"{subject}\n\n{text}", task)


def _what_was_asked(task: Task, subject: str) -> str:
    """Less what the subject says. A command is left out, as it may hold what is not for a public history."""
    prompt = ((task.spec and task.spec.prompt) or "").strip()
    first, _, rest = prompt.partition("\n")
    asked = rest.strip() if first.strip().rstrip(".") == subject.rstrip(".") else prompt
    return _paragraphs(f"The task: {asked}") if asked else ""


def is_composed(message: str) -> bool:
    """It has a body and a trailer."""
    return bool(task_ids(message)) and message.strip().count("\n\n") > 1


def _with_trailer(text: str, task: Task) -> str:
    # Text from a task must not mark another task as landed.
    text = re.sub(rf"(?im)^(\s*){TRAILER.strip()}", r"\1Task:", text)
    return f"{text}\n\n{TRAILER}{task.id}"


def common_subject(goal_name: str, messages: Sequence[str]) -> str:
    """For a squash: the first change's subject, and how many go with it."""
    first, more = messages[0].partition("\n")[0], f", and {len(messages) - 1} more"
    subject = f"{goal_name}: {first}"
    return textwrap.shorten(subject, _WIDTH - len(more), placeholder="...") + more


def squashed(subject: str, messages: Sequence[str]) -> str:
    if len(messages) == 1:
        return messages[0]
    subjects = "\n".join(f"- {one.splitlines()[0]}" for one in messages)
    trailers = "\n".join(f"{TRAILER}{task_id}" for one in messages for task_id in task_ids(one))
    return f"{subject}\n\n{subjects}\n\n{trailers}"


def task_ids(message: str) -> list[str]:
    """Also where a squash merge has indented them."""
    return re.findall(rf"(?m)^\s*{TRAILER}([0-9a-f-]{{36}})\s*$", message)


def subject_of(title: str, prompt: str | None, name: str) -> str:
    title, asked = title.strip().partition("\n")[0], (prompt or "").strip().partition("\n")[0]
    # A checklist's title is just the start of its prompt.
    if title and not asked.startswith(title):
        return title
    sentence = re.split(r"(?<=[a-z)`][.!?])\s+(?=[A-Z])", asked[:400])[0].removesuffix(".")
    whole = title if title != asked and len(title) <= _WIDTH else ""
    return whole or textwrap.shorten(sentence, _WIDTH, placeholder="...") or f"Task {name}"


def _paragraphs(text: str) -> str:
    text = text.strip()
    text = text if len(text) <= _LONGEST_PART else text[:_LONGEST_PART].rsplit(maxsplit=1)[0] + " [...]"
    return "\n".join(
        textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False)
        for line in text.splitlines()
    )
