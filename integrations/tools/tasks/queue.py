"""The queue's own tools, with hyperpanes' names, arguments and results."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from orchestra.errors import Forbidden, NotFound
from orchestra.integrations.tools.core import views
from orchestra.integrations.tools.core.call import Call
from orchestra.integrations.tools.core.definition import (
    REPLY_CHARACTERS,
    MaxChars,
    Milliseconds,
    Natural,
    Positive,
    PositiveMs,
    Reply,
    RequestId,
    tool,
)
from orchestra.options import Spec
from orchestra.org import statuses
from orchestra.org.authority import Right
from orchestra.plan import subtasks
from orchestra.queue import leases, queries
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import NewTask, State, Task
from orchestra.store.engine import Transaction

MOST_CLAIMED = 100
MOST_LISTED = 1000
_UNLIMITED = 2**53

FencingToken = Annotated[int, Field(ge=-(2**53), le=2**53)]
StateName = Literal["queued", "claimed", "done", "failed", "dead", "cancelled"]


@tool("queue", Right.READ)
def list_queues(call: Call, after: str = "", max_chars: MaxChars = REPLY_CHARACTERS) -> Reply:
    """List the queues, with the number of their tasks in each state."""
    counts, paused = call.database.read(lambda tx: (queries.all_counts(tx), queries.paused(tx, "queue")))
    found = [
        {"queue": name, "counts": dict(counted), **({"paused": True} if name in paused else {})}
        for name, counted in counts.items()
        if call.sees(name) and name > after
    ]
    shown = views.fitting(found, max_chars)
    more = {"more": "Pass the last queue's name as `after`."} if len(shown) < len(found) else {}
    return {"queues": shown, **more}


@tool("queue", Right.WRITE)
def enqueue_task(
    call: Call,
    queue: str,
    payload: str,
    kind: str = "manual",
    title: str = "",
    priority: int = 0,
    max_attempts: Positive = 5,
    visibility_timeout_ms: PositiveMs = 30_000,
    delay_ms: PositiveMs | None = None,
    dedupe_key: str | None = None,
    goal_id: str | None = None,
    depends_on: list[str] | None = None,
    request_id: RequestId = None,
) -> Reply:
    """Add a task. Higher priorities run first. If an unfinished task has the same dedupeKey, that task is
    returned instead."""

    def add(tx: Transaction) -> Reply:
        new = NewTask(
            payload,
            title=title,
            kind=kind,
            priority=priority,
            max_attempts=max_attempts,
            lease=visibility_timeout_ms / 1000,
            delay=(delay_ms or 0) / 1000,
            dedupe_key=dedupe_key,
            depends_on=[call.task(tx, name or "?") for name in depends_on or ()],
            goal=goal_id,
            spec=_payload_options(call, tx, queue),
        )
        (task,) = enqueue(tx, call.queue(queue), admitted(call, tx, [new]), call.caller.as_creator)
        return {"id": task.id, "seq": task.seq, **({"deduplicated": True} if task.deduplicated else {})}

    return call.once(request_id, add)


@tool("queue", Right.WRITE)
def claim_task(
    call: Call,
    queue: str,
    worker: str,
    count: Positive = 1,
    lease_ms: PositiveMs | None = None,
    wait_ms: Milliseconds = 0,
) -> Reply:
    """Lease ready tasks, waiting up to waitMs for one. Pass each one's fencingToken to ack_task or
    nack_task."""
    claims = call.services.orchestra.queue(call.queue(queue)).claim(
        worker,
        min(count, MOST_CLAIMED),
        lease_ms and lease_ms / 1000,
        wait_ms / 1000,
        give_up=call.abandoned.is_set,
    )
    return {"tasks": [views.task_view(claim.task) for claim in claims]}


@tool("queue", Right.WRITE)
def ack_task(call: Call, task_id: str, fencing_token: FencingToken, result: str | None = None) -> Reply:
    """Complete a task that you claimed. A repeat changes nothing."""
    call.database.write(lambda tx: leases.ack(tx, _lease(call, tx, task_id, fencing_token), result))
    return {"state": State.DONE}


@tool("queue", Right.WRITE)
def nack_task(
    call: Call,
    task_id: str,
    fencing_token: FencingToken,
    error: str | None = None,
    requeue: bool = True,
    delay_ms: Milliseconds | None = None,
) -> Reply:
    """Fail your attempt at a task. It is queued again after a backoff, unless requeue is false."""

    def fail(tx: Transaction) -> State:
        return leases.nack(
            tx, _lease(call, tx, task_id, fencing_token), error, requeue=requeue, delay_ms=delay_ms
        )

    return {"state": call.database.write(fail)}


@tool("queue", Right.WRITE)
def extend_task(call: Call, task_id: str, fencing_token: FencingToken, extra_ms: PositiveMs) -> Reply:
    """Add time to the lease on a task that you claimed."""

    def extend(tx: Transaction) -> float:
        return leases.extend(tx, _lease(call, tx, task_id, fencing_token), extra_ms, from_now=False)

    return {"visibilityDeadline": round(call.database.write(extend) * 1000)}


@tool("queue", Right.READ)
def get_task(call: Call, task_id: str | None = None, max_chars: MaxChars = REPLY_CHARACTERS) -> Reply:
    """Get a task with its attempts and receipt, by id, id prefix, key or goal/key. The task is null if none
    matches."""
    try:
        task = call.database.read(call.task_with_history, task_id)
    except NotFound:
        return {"task": None}
    reports = call.database.read(statuses.progress_of_running) if task.state == State.CLAIMED else {}
    return {"task": views.with_progress([views.task_detail(task, max_chars)], reports)[0]}


@tool("queue", Right.READ)
def list_tasks(
    call: Call,
    queue: str,
    state: StateName | None = None,
    after: Natural = 0,
    limit: Positive | None = None,
) -> Reply:
    """List a queue's tasks, oldest first: up to 100 that fit a reply, or `limit`. Page with latestSeq."""
    call.queue(queue)
    most = min(limit or 100, MOST_LISTED)

    def page(tx: Transaction) -> list[Task]:
        if (only := call.relatives(tx)) is None:
            return queries.page(tx, queue, state, after, most + 1)
        found = queries.by_ids(tx, list(only))
        return [one for one in found if one.queue == queue and one.seq > after and state in (None, one.state)]

    tasks, counts = call.database.read(lambda tx: (page(tx), queries.counts(tx, queue)))
    shown = views.task_list(tasks[:most], _UNLIMITED if limit else REPLY_CHARACTERS - views.size(queue))
    hints = ["Pass latestSeq as `after` for the rest."] * (len(shown) < len(tasks))
    hints += ["Pass `limit` to get clipped fields whole."] * any("clipped" in task for task in shown)
    more = {"more": " ".join(hints)} if hints else {}
    latest = shown[-1]["seq"] if shown else after
    return {"queue": queue, "tasks": shown, "counts": dict(counts), "latestSeq": latest, **more}


def _lease(call: Call, tx: Transaction, task_id: str, token: int) -> leases.Lease:
    task = call.task(tx, task_id)
    if task.id == call.caller.task_id:
        raise Forbidden("A task cannot settle itself. Exit, and your worker records the result.")
    return leases.Lease(task.seq, token)


def admitted(
    call: Call, tx: Transaction, batch: Sequence[NewTask], defaults: Spec | None = None
) -> Sequence[NewTask]:
    """Apply the rules for subtasks, if the caller is a task. `defaults` are the repository's options."""
    if not call.caller.task_id:
        return batch
    parent = call.task_with_history(tx, None)
    granted = subtasks.inherited_options(parent).over(defaults or Spec())
    return subtasks.admit(tx, parent, batch, call.settings.limits.subtask_depth, granted)


def _payload_options(call: Call, tx: Transaction, queue: str) -> Spec | None:
    return subtasks.payload_options(call.task(tx, None), queue) if call.caller.task_id else None
