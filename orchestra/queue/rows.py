"""Turning rows into Task and Attempt records."""

import json

from orchestra.options import Spec
from orchestra.queue.budgets import to_dollars
from orchestra.queue.task import Attempt, State, Task, Waiting
from orchestra.store.engine import Row
from orchestra.store.schema.queue import attempts

COLUMNS = (
    *("seq", "id", "queue", "state", "priority", "available_at", "due_at", "claims", "attempts"),
    *("max_attempts", "lease_ms", "claimed_by", "fencing_token", "created_at", "updated_at", "goal", "key"),
    *("dedupe_key", "kind", "title", "creator", "authority", "repository", "head", "commit_id", "branch"),
    *("depends_on", "spec", "error", "result", "payload"),
)
_STATES = {state.value: state for state in State}


def to_task(row: Row, waiting: Waiting | None = None, *, own_claim: bool = False) -> Task:
    (
        seq, task_id, queue, state, priority, available_at, due_at, claims, attempts,
        max_attempts, lease_ms, claimed_by, token, created_at, updated_at, goal, key,
        dedupe_key, kind, title, creator, authority, repository, head, commit, branch,
        depends_on, spec, error, result, payload,
    ) = row  # fmt: skip
    fields = {
        "id": task_id,
        "queue": queue,
        "seq": seq,
        "kind": kind,
        "title": title,
        "state": _STATES[state],
        "payload": str(payload, "utf-8", "replace"),
        "priority": priority,
        "attempts": attempts,
        "max_attempts": max_attempts,
        "available_at": available_at / 1000,
        "created_at": created_at / 1000,
        "updated_at": updated_at / 1000,
        "lease": lease_ms / 1000,
        "claims": claims,
        "claimed_by": None if state == "queued" else claimed_by,
        "fencing_token": token if own_claim or state == "done" else None,
        "visibility_deadline": due_at / 1000 if state == "claimed" else None,
        "result": result,
        "error": error,
        "dedupe_key": dedupe_key,
        "goal_id": goal,
        "depends_on": tuple(depends_on.split()) if depends_on else (),
        "key": key,
        "waiting": waiting,
        "spec": to_spec(spec) if spec else None,
        "commit": commit,
        "branch": branch,
        "head": head,
        "repository": repository,
        "creator": creator,
        "authority": authority,
    }
    # A frozen dataclass's __init__ costs more than the claim's share of a batch, so this goes around it.
    task = object.__new__(Task)
    object.__setattr__(task, "__dict__", fields)
    return task


def to_attempt(row: Row) -> Attempt:
    stored = dict(zip(attempts.c.keys()[1:], row[1:], strict=True))
    for name in ("started_at", "ended_at"):
        stored[name] = stored[name] and stored[name] / 1000
    for name in ("denied", "edited_tests"):
        stored[name] = tuple(stored[name].split("\n")) if stored[name] else ()
    stored["options"] = stored["options"] and to_spec(stored["options"])
    stored["cost_usd"] = to_dollars(stored.pop("microdollars"))
    stored["ran_agent"] = stored.pop("charged_on") is not None or None
    stored["is_estimate"] = bool(stored["is_estimate"]) or None
    return Attempt(**stored)


def to_spec(stored: str) -> Spec:
    try:
        return Spec.from_json(stored)
    except (json.JSONDecodeError, AttributeError, TypeError):
        # Raising here would undo the claim, and this one row would halt its whole queue.
        return Spec(run="echo 'The spec of this task is damaged. Enqueue it again.' >&2; exit 1")
