"""The merge queue of a goal's branch.

An entry names the commit that it builds on, and its own candidate. It counts only while its task's lease
does, so nothing has to clear up after a worker that died. The queue is the chain of entries that leads on
from the tip. An entry that falls out of the chain builds a new candidate at its end.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import delete, null, select, update

from orchestra import events
from orchestra.errors import StaleLease
from orchestra.queue import branches, leases
from orchestra.queue.branches import Branch, Placed
from orchestra.queue.leases import Code, Lease
from orchestra.queue.task import Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import finished_work, merge_queue
from orchestra.store.schema.queue import state_is, tasks
from orchestra.store.sql import NOW, number, text


class Stage(StrEnum):
    """Where a running task is. One with no entry is working."""

    QUEUED = "queued to merge"
    CHECKING = "checking"
    REPAIRING = "repairing"


@dataclass(frozen=True, slots=True)
class Entry:
    task_seq: int
    stage: Stage
    paths: frozenset[str]
    sandboxed: bool
    parent: str | None
    candidate: str | None
    # When its lease runs out, unless it is renewed.
    until_ms: int


@dataclass(frozen=True)
class MergeQueue:
    """As it stood at one moment."""

    branch: Branch
    entries: Sequence[Entry]

    @property
    def chain(self) -> list[Entry]:
        found: list[Entry] = []
        by_parent = {entry.parent: entry for entry in reversed(self.entries) if entry.candidate}
        commit: str | None = self.branch.tip
        while not self.branch.is_stale and (entry := by_parent.pop(commit, None)):
            found.append(entry)
            commit = entry.candidate
        return found

    @property
    def end(self) -> str:
        """What a new candidate builds on."""
        return next((entry.candidate or "" for entry in reversed(self.chain)), self.branch.tip)

    @property
    def is_sandboxed(self) -> bool:
        return self.branch.sandboxed or any(entry.sandboxed for entry in self.chain)

    def has(self, candidate: str) -> bool:
        return any(entry.candidate == candidate for entry in self.chain)

    def repair_holding(self, paths: Collection[str], other_than: int) -> Entry | None:
        repairs = (one for one in self.entries if one.stage == Stage.REPAIRING and one.task_seq != other_than)
        return next((one for one in repairs if not one.paths.isdisjoint(paths)), None)


_IS_LEASED = (
    (tasks.c.seq == merge_queue.c.task)
    & (tasks.c.fencing_token == merge_queue.c.fencing_token)
    & state_is("claimed")
    & (tasks.c.due_at > NOW)
)
_ENTRIES = (
    select(*merge_queue.c["task", "stage", "paths", "sandboxed", "parent", "candidate"], tasks.c.due_at)
    .where(merge_queue.c.goal == text("goal_id"), _IS_LEASED)
    .order_by(merge_queue.c.joined_at, merge_queue.c.task)
)
_STAGES = select(tasks.c.id, merge_queue.c.stage).where(_IS_LEASED)
_OWN = merge_queue.c.task == number("seq")
_UNDER_LEASE = _OWN & (merge_queue.c.fencing_token == number("token"))
_SET_STAGE = update(merge_queue).where(_UNDER_LEASE).values(stage=text("next"))
_STEP_ASIDE = (
    update(merge_queue)
    .where(_UNDER_LEASE, merge_queue.c.candidate.is_not(None))
    .values(stage=Stage.QUEUED.value, parent=null(), candidate=null())
    .returning(merge_queue.c.task)
)
_LOG = events.record("stage", text("next"))(select(tasks).where(tasks.c.seq == number("seq")).subquery())


def read(tx: Transaction, goal_id: str) -> MergeQueue:
    # The entries first. If an ack comes between the two, its entry is merely not in the chain.
    entries = [
        Entry(seq, Stage(stage), frozenset(json.loads(paths)), bool(sandboxed), *rest)
        for seq, stage, paths, sandboxed, *rest in tx.rows(_ENTRIES, goal_id=goal_id)
    ]
    return MergeQueue(branches.require(tx, goal_id), entries)


def stages(tx: Transaction) -> dict[str, str]:
    """By task id."""
    return dict(tx.rows(_STAGES))


def join(
    tx: Transaction,
    task: Task,
    lease: Lease,
    parent: str,
    candidate: str,
    paths: Collection[str],
    sandboxed: bool,
) -> bool:
    """False if the queue no longer ends at the parent, or if a repair has reserved one of the paths."""
    assert task.goal_id
    branches.lock(tx, task.goal_id)
    queue = read(tx, task.goal_id)
    if queue.has(candidate):
        return True
    if queue.branch.is_stale or queue.end != parent or queue.repair_holding(paths, lease.seq):
        return False
    enter(tx, task, lease, Stage.CHECKING, paths, sandboxed, parent, candidate)
    return True


def enter(
    tx: Transaction,
    task: Task,
    lease: Lease,
    stage: Stage,
    paths: Collection[str] = (),
    sandboxed: bool = False,
    parent: str | None = None,
    candidate: str | None = None,
) -> None:
    """Replace the task's entry. One with no candidate has no place in the chain."""
    assert task.goal_id
    leases.require(tx, lease)
    tx.run(delete(merge_queue).where(_OWN), seq=lease.seq)
    row = {"task": lease.seq, "goal": task.goal_id, "stage": stage.value, "paths": json.dumps(sorted(paths))}
    row |= {"fencing_token": lease.token, "joined_at": tx.now(), "sandboxed": int(sandboxed)}
    tx.insert(merge_queue, row | {"parent": parent, "candidate": candidate})
    _announce(tx, task, stage)


def set_stage(tx: Transaction, task: Task, lease: Lease, stage: Stage) -> None:
    tx.run(_SET_STAGE, seq=lease.seq, token=lease.token, next=stage.value)
    _announce(tx, task, stage)


def step_aside(tx: Transaction, task: Task, lease: Lease) -> None:
    """Take its candidate out of the chain, if it has one, so that those behind need not wait."""
    if tx.row(_STEP_ASIDE, seq=lease.seq, token=lease.token):
        # No event: "queued to merge" would read as if its check had passed.
        tx.notify(branches.topic(task.goal_id or ""))


def leave(tx: Transaction, task: Task, lease: Lease) -> None:
    assert task.goal_id
    tx.run(delete(merge_queue).where(_UNDER_LEASE), seq=lease.seq, token=lease.token)
    tx.notify(branches.topic(task.goal_id))


def accept(
    tx: Transaction, task: Task, lease: Lease, parent: str, result: str | None, code: Code, sandboxed: bool
) -> bool:
    """Complete the task and move the tip to its commit, if the tip is still that commit's parent."""
    assert task.goal_id
    branches.lock(tx, task.goal_id)
    branch = branches.require(tx, task.goal_id)
    try:
        leases.require(tx, lease)
    except StaleLease:
        leases.ack(tx, lease, result, code)  # Repeating an ack is no error.
        return True
    if code.commit and (branch.is_stale or branch.tip != parent):
        return False
    leases.ack(tx, lease, result, code)
    tx.run(delete(finished_work).where(finished_work.c.task == number("seq")), seq=lease.seq)
    if code.commit:
        branches.advance(tx, branch, Placed(lease.seq, parent, code.commit), sandboxed)
    return True


def _announce(tx: Transaction, task: Task, stage: Stage) -> None:
    tx.run(_LOG, seq=task.seq, next=stage.value)
    tx.notify(branches.topic(task.goal_id or ""))
