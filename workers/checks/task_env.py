"""A command's variables and files, and its result. Its payload only ever travels as data."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from orchestra import compat, limits
from orchestra.errors import NotFound
from orchestra.queue.questions import Question
from orchestra.queue.task import Outcome, Task
from orchestra.workers.git import untrusted_files
from orchestra.workers.process.logs import read_log

# Linux refuses to start a program with a longer variable.
_LONGEST_VARIABLE = 128 * 1024 - 64
_FEEDBACK_OUTPUT_BYTES = 16_000
# These say nothing about the work, and must not hide the failure before them.
_NOT_FAILURES = (
    *(None, Outcome.RELEASED, Outcome.DEFERRED, Outcome.QUESTION, Outcome.BUDGET),
    *(Outcome.WAITED, Outcome.DONE, Outcome.NO_VERDICT, Outcome.NO_REVIEWER),
    *(Outcome.USAGE_LIMIT, Outcome.NO_CREDIT, Outcome.NO_LOGIN, Outcome.NO_NETWORK),
)
_ABOUT_ITS_TASK = re.compile(r"(ORCHESTRA|HP)_(TASK|PAYLOAD|INPUTS|ATTEMPT|FENCING)")


def names_its_task(line: str | None) -> bool:
    return bool(line and _ABOUT_ITS_TASK.search(line))


def write_inputs(
    task: Task, parents: Sequence[Task], folder: Path, asked: Sequence[Question] = (), **more: str
) -> dict[str, str]:
    """Write the task's files into its folder, and return its variables."""
    payload = task.payload.encode()
    inputs = [{"id": one.id, "key": one.key, "result": one.result, "commit": one.commit} for one in parents]
    contents = {
        "PAYLOAD_FILE": ("payload", payload),
        "INPUTS_FILE": ("inputs.json", json.dumps(inputs).encode()),
        "FEEDBACK_FILE": ("feedback", feedback(task, asked).encode(errors="replace")),
    }
    variables = {
        "TASK_ID": task.id,
        "TASK_KEY": task.key or "",
        "TASK_TITLE": task.title,
        "QUEUE": task.queue,
        "ATTEMPT": str(task.attempts),
        "FENCING_TOKEN": str(task.fencing_token),
        "RESULT_FILE": f"{folder}/result",
        **more,
    }
    for variable, (name, content) in contents.items():
        variables[variable] = f"{folder}/{name}"
        (folder / name).write_bytes(content)
    if len(payload) <= _LONGEST_VARIABLE and b"\0" not in payload:
        variables["TASK_PAYLOAD"] = task.payload
    return compat.with_old_names({f"ORCHESTRA_{name}": value for name, value in variables.items()})


def feedback(task: Task, asked: Sequence[Question]) -> str:
    """What was said of the earlier attempts, the answers that they got, and why the last one failed."""
    sent_back = task.spec and task.spec.feedback
    parts = [f"An earlier result was sent back with this feedback:\n{sent_back}"] if sent_back else []
    parts += [f"Feedback on attempt {one.number}:\n{one.feedback}" for one in task.history if one.feedback]
    parts += [f"You asked: {one.question}\nThe answer: {one.answer}" for one in asked if one.answer]
    failures = [one for one in task.history if one.outcome not in _NOT_FAILURES]
    for last in failures[-1:]:
        parts.append(f"Attempt {last.number} ended as {last.outcome}. {last.error or ''}".strip())
        # The error may quote the check's output already.
        is_quoted = last.outcome == Outcome.NEEDS_REPAIR or "\n$ " in (last.error or "")
        if not is_quoted and (output := _end_of(last.log)):
            parts.append(f"The end of its output:\n{output}")
    return "".join(f"{part}\n\n" for part in parts).removesuffix("\n")


def read_result(path: str, otherwise: str = "ok") -> str:
    """What the command wrote to its result file. Too long a one is cut: the work itself is still good."""
    data = untrusted_files.read(Path(path).parent, Path(path).name, limits.RESULT_BYTES + 1)
    if data is None:
        return otherwise
    result = limits.storable(data.decode(errors="replace")).encode()
    if len(result) > limits.RESULT_BYTES:
        notice = b"\n[cut: a result may be 1 MiB]"
        result = result[: limits.RESULT_BYTES - len(notice)] + notice
    return result.decode(errors="ignore")


def _end_of(log: str | None) -> str:
    try:
        return read_log(Path(log), None, _FEEDBACK_OUTPUT_BYTES).text.rstrip() if log else ""
    except NotFound:  # It is on another machine.
        return ""
