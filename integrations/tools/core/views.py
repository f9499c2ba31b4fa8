"""Records as JSON: camelCase, times in milliseconds, unset fields left out, and short enough to read."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from pydantic_core import PydanticSerializationError, to_json

from orchestra.integrations.tools.core import concise
from orchestra.integrations.tools.core.definition import Reply, json_name
from orchestra.queue.explain import Explanation
from orchestra.queue.receipt import Receipt, receipt_of
from orchestra.queue.task import Attempt, State, Task
from orchestra.queue.worker_registry import WorkerEntry

Item = TypeVar("Item")

# What a reply needs besides its list.
_ENVELOPE = 700
# In place of a variable's value, which may be a secret.
_MASK = "***"
_TASK_FIELDS = (
    *("id", "queue", "seq", "kind", "title", "state", "payload", "priority", "attempts", "max_attempts"),
    *("available_at", "created_at", "updated_at", "claimed_by", "fencing_token", "visibility_deadline"),
    *("result", "error", "dedupe_key", "goal_id", "depends_on", "key", "waiting", "commit", "branch", "head"),
    "parent_id",
)
_BRIEF_FIELDS = ("id", "key", "state", "waiting", "claimed_by", "commit", "branch")
_LONG_FIELDS = (
    "payload",
    "result",
    "error",
    "title",
    "feedback",
    "dependsOn",
    "run",
    "prompt",
    "context",
    "approval",
    "allow",
    "denied",
    "editedTests",
    "reviewSummary",
    "resultSchema",
    "setup",
    "check",
    "env",
    "copy",
)


def view(record: Any, names: Iterable[str] | None = None) -> Reply:
    shown = {}
    for name in names or (field.name for field in fields(record)):
        value = getattr(record, name)
        if name == "env" and value:
            value = dict.fromkeys(value, _MASK)
        if value is not None and value != ():
            is_time = name in ("at", "timeout") or name.endswith(("_at", "_deadline"))
            shown["timeoutMs" if name == "timeout" else json_name(name)] = (
                round(value * 1000) if is_time else value
            )
    return shown


def size(value: Any) -> int:
    return len(as_json(value))


def as_json(value: Any) -> str:
    try:
        return to_json(value).decode()
    except PydanticSerializationError:
        # Paths can hold bytes that are not text, and those must not break the reply.
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


def task_view(task: Task, longest: int | None = None) -> Reply:
    return _clipped(view(task, _TASK_FIELDS), longest)


def pane_running(workers: Iterable[WorkerEntry], queue: str, slot: str | None) -> str | None:
    """The id of the pane whose worker has this slot. A worker with several slots numbers them."""
    for worker in workers:
        name = slot.rpartition("-")[0] if slot and worker.slots > 1 else slot
        if worker.alive and worker.pane_id and (worker.queue, worker.name) == (queue, name):
            return worker.pane_id
    return None


def done_stamp(tasks: Iterable[Task]) -> str:
    """A hash of the done tasks and their commits, by which a landing detects an outdated page."""
    done = sorted(f"{task.id} {task.commit}" for task in tasks if task.state == State.DONE)
    return hashlib.sha256(" ".join(done).encode()).hexdigest()[:16]


def receipt_view(receipt: Receipt) -> Reply:
    """An agent's cost is null if it is unknown, and never left out."""
    return view(receipt) | ({"costUsd": receipt.cost_usd} if receipt.runs else {})


def with_progress(
    shown: Iterable[Reply], reports: Mapping[str, str], stages: Mapping[str, str] | None = None
) -> list[Reply]:
    """Running tasks get what they last reported, and where they are in their goal's merge queue."""
    extras = {"progress": reports, "stage": stages or {}}
    return [
        task | {name: found[task["id"]] for name, found in extras.items() if task["id"] in found}
        for task in shown
    ]


def _attempt_view(attempt: Attempt, longest: int | None) -> Reply:
    options = {"options": _clipped(view(attempt.options), longest)} if attempt.options else {}
    return _clipped(view(attempt), longest) | options


def task_detail(task: Task, max_chars: int) -> Reply:
    """With its spec, receipt and history. To fit, long texts are cut, then old attempts left out."""

    def detail(longest: int | None, attempts: int) -> Reply:
        history = [_attempt_view(one, longest) for one in task.history[len(task.history) - attempts :]]
        spec = {"spec": _clipped(view(task.spec), longest)} if task.spec else {}
        is_finished = task.history and not task.state.is_live
        receipt = {"receipt": _clipped(receipt_view(receipt_of(task)), longest)} if is_finished else {}
        return {**task_view(task, longest), **spec, **receipt, "history": history}

    longest, attempts = max_chars, len(task.history)
    shown = detail(None, attempts)
    while size(shown) > max_chars - _ENVELOPE and (longest > 100 or attempts > 1):
        longest, attempts = (longest * 2 // 3, attempts) if longest > 100 else (longest, attempts - 1)
        shown = detail(longest, attempts) | {"more": "Cut to fit. Pass a larger maxChars for all of it."}
    return shown


def task_list(tasks: Sequence[Task], max_chars: int, brief_if_need_be: bool = False) -> list[Reply]:
    """The first tasks that fit: whole if they all do, else with long texts cut, else in brief."""
    forms: list[Callable[[Task], Reply]] = [task_view, lambda task: task_view(task, 300)]
    if brief_if_need_be:
        forms.append(lambda task: view(task, _BRIEF_FIELDS))
    for form in forms:
        shown = fitting(map(form, tasks), max_chars)
        if len(shown) == len(tasks):
            break
    return shown or [forms[-1](task) for task in tasks[:1]]


def concise_list(tasks: Sequence[Task], max_chars: int) -> list[Reply]:
    """As `task_list`, for the manager preset. get_task has the rest of a long text."""
    for longest in (600, 100):
        shown = fitting((concise.task(task_view(task, longest)) for task in tasks), max_chars)
        if len(shown) == len(tasks):
            return shown
    return fitting((concise.task(view(task, ("id", "key", "state", "waiting"))) for task in tasks), max_chars)


def fitting(items: Iterable[Item], max_chars: int) -> list[Item]:
    shown, room = [], max_chars - _ENVELOPE
    for item in items:
        room -= size(item) + 1
        if room < 0:
            break
        shown.append(item)
    return shown


def fit_text(read: Callable[[int], Reply], max_chars: int) -> Reply:
    """Call `read` with shorter lengths until its reply fits. Escapes make JSON longer than its text."""
    limit = max_chars - _ENVELOPE // 2
    while size(reply := read(limit)) > max_chars - 20 and limit > 1:
        limit = max(limit * (max_chars - _ENVELOPE // 2) // size(reply) - 1, 1)
    return reply


def refused(refusal: Exception) -> Reply:
    """A refusal to type is an answer and not an error, as in hyperpanes."""
    return {"ok": False, "refused": True, "reason": str(refusal)}


def need_view(task: Task, explanation: Explanation) -> Reply:
    return {
        "taskId": task.id,
        **view(task, ("key", "state", "waiting")),
        "reason": _cut(explanation.reason, 2000),
        **view(explanation, ("fix",)),
    }


def _clipped(shown: Reply, longest: int | None) -> Reply:
    if longest is None:
        return shown
    cut = [name for name in _LONG_FIELDS if name in shown and size(shown[name]) > longest + 2]
    for name in cut:
        value = shown[name]
        shown[name] = _cut(value, longest) if isinstance(value, str) else type(value)()
    return {**shown, "clipped": cut} if cut else shown


def _cut(text: str, longest: int) -> str:
    """Cut text to a length measured as JSON, in which a control character takes six characters."""
    text = text[:longest]
    while (taken := size(text) - 2) > longest:
        text = text[: len(text) * longest // taken]
    return text
