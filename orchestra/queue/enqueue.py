"""Adding tasks: a whole batch, or none of it."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import select, update

from orchestra import events, limits
from orchestra.clock import to_ms
from orchestra.errors import InvalidInput, NotFound
from orchestra.options import check_spec
from orchestra.queue import budget_scopes, budgets, graph, queries
from orchestra.queue.task import Creator, NewTask, Task, Waiting
from orchestra.store.database import store_id
from orchestra.store.engine import Transaction
from orchestra.store.schema.budgets import budgets as budget_table
from orchestra.store.schema.queue import IN_QUEUE, IS_LIVE, dependencies, tasks
from orchestra.store.sql import among, constant, text

# Not HOLDS_KEY: its IS NOT NULL makes SQLite walk all the queue's keys.
_LIVE = queries.selecting(IN_QUEUE, IS_LIVE).order_by(None)
_KEY_HOLDERS = _LIVE.where(among(tasks.c.dedupe_key, "keys"))
# A range and an order, so that PostgreSQL probes the index even if it planned this on an empty table.
_KEY_HOLDER = _LIVE.where(tasks.c.dedupe_key.between(text("one"), text("one"))).order_by(tasks.c.dedupe_key)
# Writing to a parent also locks it, so its ack comes wholly before this enqueue or wholly after.
_MARK_PARENTS = (
    update(tasks)
    .where(among(tasks.c.id, "ids"))
    .values(has_dependents=constant(1))
    .returning(tasks.c.id, tasks.c.seq, tasks.c.state)
)
_LOG_ENQUEUED = events.record("enqueued")(select(tasks).where(among(tasks.c.seq, "seqs")).subquery())


def enqueue(tx: Transaction, queue: str, batch: Sequence[NewTask], creator: Creator) -> list[Task]:
    """The task for each of the batch, in its order: a new one, or the live holder of its dedupe key."""
    limits.check_name("A queue's name", queue)
    rows = [_checked_row(new) for new in batch]
    if not rows:
        return []
    keys = [new.dedupe_key for new in batch if new.dedupe_key is not None]
    earlier = _key_holders(tx, queue, keys)
    holders = {task.dedupe_key: task.id for task in earlier}
    paused_goals = _paused_goals(tx, {new.goal for new in batch if new.goal is not None})
    now, salt = tx.now(), int(store_id(tx)[:8], 16)
    inherited = "\n".join(budget_scopes.of_creator(tx, creator)) or None

    answers: list[tuple[str, bool]] = []
    added: list[dict[str, Any]] = []
    named: dict[str, str] = {}
    for new, row, seq in zip(batch, rows, tx.reserve_task_seqs(len(rows)), strict=True):
        holder = holders.get(new.dedupe_key)
        task_id = holder or _new_id(seq, salt)
        answers.append((task_id, holder is not None))
        if not holder:
            parents = (parent if isinstance(parent, str) else parent.id for parent in new.depends_on)
            delay = row["available_at"]
            row.update(
                seq=seq,
                id=task_id,
                queue=queue,
                available_at=now + delay,
                due_at=now + delay if delay else None,
                paused=int(new.goal in paused_goals),
                created_at=now,
                updated_at=now,
                creator=creator.subject,
                authority=creator.authority,
                payers=inherited,
                depends_on=list(dict.fromkeys(named.get(parent, parent) for parent in parents)),
            )
            added.append(row)
            if new.spec and (limit := budgets.Limit(new.spec.budget_usd, new.spec.budget_tokens)):
                tx.insert(budget_table, budgets.limit_row(f"task:{task_id}", limit))
        if new.dedupe_key is not None:
            holders[new.dedupe_key] = task_id
        if new.key is not None:
            named[new.key] = task_id

    found = {task.id: task for task in earlier}
    if added:
        _link(tx, added)
        # Batches that took the same keys in different orders would deadlock on PostgreSQL.
        tx.insert(tasks, *(sorted(added, key=lambda row: row["dedupe_key"] or "") if keys else added))
        tx.run(_LOG_ENQUEUED, seqs=[row["seq"] for row in added])
        tx.notify(graph.topic(queue))
        found |= {task.id: task for task in queries.by_ids(tx, [row["id"] for row in added])}
    return [replace(found[one], deduplicated=True) if held else found[one] for one, held in answers]


def _key_holders(tx: Transaction, queue: str, keys: list[str]) -> list[Task]:
    if len(keys) == 1:
        return queries.load(tx, _KEY_HOLDER, queue_name=queue, one=keys[0])
    return queries.load(tx, _KEY_HOLDERS, queue_name=queue, keys=keys) if keys else []


def _link(tx: Transaction, added: list[dict[str, Any]]) -> None:
    """Store the dependencies of new rows, and turn their lists of ids into counts and text."""
    inside = {row["id"]: row for row in added}
    wanted = {parent for row in added for parent in row["depends_on"]} - inside.keys()
    outside = {}
    if wanted:
        tx.lock("purge", shared=True)
        ids = [parent for parent in wanted if parent.isprintable()]
        outside = {task_id: (seq, state) for task_id, seq, state in tx.rows(_MARK_PARENTS, ids=ids)}
    if unknown := sorted(wanted - outside.keys()):
        raise NotFound(f"Unknown dependency {unknown[0]!r}. Give the id of a task that was enqueued before.")
    links = []
    for row in added:
        for parent in row["depends_on"]:
            if parent in inside:
                inside[parent]["has_dependents"] = 1
            seq, state = outside.get(parent) or (inside[parent]["seq"], "queued")
            row["blockers"] += state != "done"
            links.append({"parent": seq, "child": row["seq"]})
        row["depends_on"] = " ".join(row["depends_on"]) or None
    tx.insert(dependencies, *links)


def _paused_goals(tx: Transaction, goals: set[str]) -> set[str]:
    if not goals:
        return set()
    tx.lock("pause", shared=True)
    return queries.paused(tx, "goal")


def _checked_row(new: NewTask) -> dict[str, Any]:
    if not isinstance(new, NewTask):
        raise InvalidInput(f"A batch holds NewTask objects, not {type(new).__name__}: NewTask('payload').")
    # Not any iterable: a generator would be used up here, and the task would start without its dependencies.
    is_list = isinstance(new.depends_on, Collection) and not isinstance(new.depends_on, str)
    if not is_list or not all(isinstance(one, str | Task) for one in new.depends_on):
        raise InvalidInput("depends_on must be a list of task ids, such as [first.id].")
    max_attempts = int(limits.check_integer("max_attempts", new.max_attempts, least=1))
    return {
        "state": "queued",
        "payload": limits.encode("The payload", new.payload, limits.PAYLOAD_BYTES),
        "title": limits.check_text("The title", new.title, limits.TITLE_BYTES),
        "kind": limits.check_text("The kind", new.kind),
        "priority": int(limits.check_integer("priority", new.priority)),
        "available_at": to_ms("delay", new.delay),
        "lease_ms": to_ms("lease", new.lease, positive=True),
        "max_attempts": max_attempts,
        "allowance": max_attempts,
        "dedupe_key": None if new.dedupe_key is None else limits.check_text("The dedupe key", new.dedupe_key),
        "goal": None if new.goal is None else limits.check_name("A goal's name", new.goal),
        "key": None if new.key is None else limits.check_name("A task's key", new.key),
        "spec": None if new.spec is None else check_spec(new.spec).to_json(),
        "hold": Waiting.APPROVAL.value if new.spec and new.spec.approval else None,
        "blockers": 0,
        "has_dependents": 0,
        "claims": 0,
        "attempts": 0,
        "replaced": 0,
    }


def _new_id(seq: int, salt: int) -> str:
    """A UUID whose first eight digits no other task of this database has had, purged ones included.

    They name branches and refs, which outlive a purge. Multiplying by an odd number permutes 32 bits.
    """
    tail = os.urandom(12).hex()
    return f"{(seq * 0x9E3779B1 + salt) & 0xFFFFFFFF:08x}-{tail[:4]}-4{tail[5:8]}-a{tail[9:12]}-{tail[12:]}"
