"""What a job takes over from its task and subtasks, so that it can be published after they are purged."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import select, tuple_

from orchestra import events
from orchestra.integrations.github.jobs import Job, Kind, confined_as
from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.plan.subtasks import ran_with
from orchestra.queue import queries
from orchestra.queue.receipt import receipt_of
from orchestra.queue.task import Outcome, State, Task, Waiting, attempt_ref
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import IN_QUEUE, IS_CURRENT, tasks
from orchestra.store.sql import among, text
from orchestra.workers.git import reuse

PASSED, UNVERIFIED = "passed", "none, so it is unverified"
_FAILURES: dict[str, str] = {
    Outcome.TIMEOUT: "It ran out of time.",
    Outcome.CHECK_FAILED: "Its check did not pass.",
    Outcome.SETUP_FAILED: "Its setup did not pass.",
    Outcome.CONFLICT: "The conflicts were not resolved.",
    Outcome.NO_CHANGE: "The agent changed nothing.",
    Outcome.BASE_FAILING: "The check fails on the base already.",
}

_REPLACED = select(tasks.c.id).where(among(tasks.c.id, "ids"), ~IS_CURRENT)
_OLD = tasks.alias("earlier")
# A redo has the same payload as the task that it replaces, and that holds a random tag.
_VERSIONS = queries.selecting(
    tuple_(tasks.c.queue, tasks.c.payload).in_(
        select(*_OLD.c["queue", "payload"]).where(_OLD.c.id == text("old"))
    )
)
# A task pays for every task under it, however deep.
_UNDER = queries.selecting(IN_QUEUE, tasks.c.goal.is_(None), tasks.c.payers.like(text("pattern")))
_LONGEST_SUMMARY = 20_000
_OF_ITS_CHECK = ("setup", "check", "copy", "cwd", "keep", "setup_inputs")


def sent_back(tx: Transaction, found: Sequence[Job]) -> list[Job]:
    """Those whose task, or one of whose subtasks, has been replaced by a redo."""
    ids = [one for job in found for one in job.tasks]
    replaced = set(tx.values(_REPLACED, ids=ids))
    return [job for job in found if replaced.intersection(job.tasks)]


def progress(tx: Transaction, job: Job) -> dict[str, Any]:
    """The job's fields that mirror its task and subtasks. Even a done task can change, until the job ends."""
    if job.ending or not job.task_id or job.kind == Kind.GOAL:
        return {}
    is_replaced = tx.values(_REPLACED, ids=[job.task_id])
    versions = (
        queries.load(tx, _VERSIONS, old=job.task_id) if is_replaced else queries.by_ids(tx, [job.task_id])
    )
    if versions:
        *earlier, task = versions
        replaced = tuple(dict.fromkeys([*job.replaced, *(one.id for one in earlier)]))
        changes = {**_of_task(queries.with_history(tx, task)), "replaced": replaced}
        changes["options"] = confined_as([job], changes["options"])
    elif job.state == State.DONE or job.commit:
        changes = {"state": State.DONE}
    else:
        state, attempt = _ending_of_purged(tx, job.task_id)
        changes = {
            "state": state or (State.CANCELLED if job.state.is_live else job.state),
            "attempt": attempt,
        }
    return changes | _of_subtasks(tx, job.model_copy(update=changes))


def _of_task(task: Task) -> dict[str, Any]:
    is_done = task.state == State.DONE
    return {
        "task_id": task.id,
        "queue": task.queue,
        "state": task.state,
        "attempt": task.claims,
        "commit": task.head,
        "options": options([task]),
        "feedback": (task.spec and task.spec.feedback) or "",
        "failure": _failure(task),
        "receipt": receipt(task) if is_done else "",
        "summary": summary(task) if is_done else "",
    }


def _of_subtasks(tx: Transaction, job: Job) -> dict[str, Any]:
    """A job is done when they are too. One that was cancelled is left out, and so is an outdated repair."""
    patterns = (f"%task:{one}%" for one in (*job.replaced, job.task_id))
    found = [task for one in patterns for task in queries.load(tx, _UNDER, queue_name=job.queue, pattern=one)]
    commits = {}
    for purged in sorted(job.subtasks.keys() - {task.id for task in found}):
        state, attempt = (State.DONE, 0) if job.subtasks[purged] else _ending_of_purged(tx, purged)
        if state == State.DONE:
            commits[purged] = job.subtasks[purged] or attempt_ref(purged[:8], attempt, "head")
    replaced = set(tx.values(_REPLACED, ids=[task.id for task in found])) if found else set()
    wanted = [task for task in found if task.id not in replaced and task.state != State.CANCELLED]
    commits |= {task.id: task.head or "" for task in wanted}
    for task_id, repair in job.repaired.items():
        if not {job.task_id, *commits}.issuperset(repair.tasks):
            commits.pop(task_id, None)
    wanted = [task for task in wanted if task.id in commits]
    spec = Spec.from_json(job.options)
    for task in wanted:
        spec = confinement.of(task).over(spec)
    changes: dict[str, Any] = {"subtasks": commits, "options": spec.to_json()}
    if job.state != State.DONE or not wanted:
        return changes
    for task in wanted:
        if task.state.has_failed or task.waiting == Waiting.DEPENDENCY_FAILED:
            return changes | {"state": State.FAILED, "failure": f"Its subtask `{task.id8}` did not finish."}
    if any(task.state.is_live for task in wanted):
        return changes | {"state": State.CLAIMED}
    receipts = [f"\nsubtask {task.id8}\n{receipt(queries.with_history(tx, task))}" for task in wanted]
    return changes | {"receipt": "\n".join([job.receipt.partition("\n\n")[0], *receipts])}


def _ending_of_purged(tx: Transaction, task_id: str) -> tuple[State | None, int]:
    """Its last event still says how it ended, and which attempt's ref holds the accepted commit."""
    ends = [event for event in events.read(tx, limit=100_000, task_id=task_id) if event.state]
    if ends and not (state := State(ends[-1].state or "")).is_live:
        return state, ends[-1].attempt or 0
    return None, 0


def options(found: Sequence[Task]) -> str:
    """What it takes to check their work again, also after a purge. The tasks need their history.

    That is the check that they share, and as much isolation as any of them had.
    """
    spec = Spec()
    for task in sorted(found, key=lambda task: not (task.spec and task.spec.own_check)):
        ran = ran_with(task)
        kept = Spec(**{name: getattr(ran, name) for name in _OF_ITS_CHECK})
        spec = confinement.of(task).over(kept).over(spec)
    return spec.to_json()


def options_of(tx: Transaction, job: Job) -> str:
    """A job that was stored without any takes them from its task, while that exists."""
    if job.options != "{}":
        return job.options
    return options([queries.with_history(tx, task) for task in queries.by_ids(tx, [job.task_id])])


def summary(task: Task) -> str:
    """Its agent's last message, with paths in its checkout made relative. The task needs its history."""
    said = "" if task.result == "ok" else (task.result or "")[:_LONGEST_SUMMARY]
    # Its worker's home may be on another machine. It is one of the folders above the log.
    for home in (folder for one in task.history[-1:] if one.log for folder in Path(one.log).parents):
        said = re.sub(rf"{re.escape(str(home / reuse.FOLDER))}/[^/\s]+/{reuse.TREE}\b/?", "", said)
    return said.strip()


def _failure(task: Task) -> str:
    """Never the error itself, which may hold paths and secrets."""
    if not task.state.has_failed or not task.history:
        return ""
    last = task.history[-1]
    return _FAILURES.get(last.outcome or "") or (
        f"It exited with {last.exit_code}." if last.exit_code else ""
    )


def receipt(task: Task) -> str:
    """Without the text of its check or of the calls that it was denied, which may hold local paths."""
    found = receipt_of(task)
    cost = "unknown" if found.cost_usd is None else f"${found.cost_usd:.2f}"
    if found.cost_usd is not None and found.unpriced_runs:
        cost = f"at least {cost}"
    if found.estimated_runs:
        cost += " (estimated)"
    lines = {
        "check": PASSED if found.verified else UNVERIFIED,
        "attempts": found.attempts,
        "agent": found.agent and found.agent + (f" ({found.model})" if found.model else ""),
        "cost": found.runs and cost + (f", {found.tokens:,} tokens" if found.tokens else ""),
        "denied calls": len(found.denied),
        "edited tests": ", ".join(found.edited_tests[:20]),
    }
    return "\n".join(f"{name}: {value}" for name, value in lines.items() if value)
