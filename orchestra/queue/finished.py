"""Work that is finished but not on its goal's branch yet. The next claim goes on with it, and pays no agent.

If it needs a repair, the row says why, and which paths the repair must have to itself.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass, replace

from sqlalchemy import delete, select, update

from orchestra import events
from orchestra.queue import branches, graph, leases, merge_queue, queries
from orchestra.queue.leases import Lease
from orchestra.queue.task import Outcome, State, Task
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import finished_work
from orchestra.store.schema.queue import attempts, dependencies, state_is, tasks
from orchestra.store.sql import NOW, Transition, among, constant, number, text


@dataclass(frozen=True, slots=True)
class Finished:
    # The attempt that made it.
    attempt: int
    repairs: int
    start: str
    commit: str
    paths: tuple[str, ...] = ()
    result: str | None = None
    repair: str | None = None
    also_check: str | None = None


@dataclass(frozen=True, slots=True)
class Repair:
    reason: str
    paths: Collection[str] = ()
    # A check that is not the task's own, and that its work broke.
    also_check: str | None = None


_OWN = finished_work.c.task == number("seq")
_GET = select(*finished_work.c.values()[1:]).where(_OWN)
_FORGET = delete(finished_work).where(_OWN)


def get(tx: Transaction, seq: int) -> Finished | None:
    for attempt, repairs, start, commit, paths, *rest in tx.rows(_GET, seq=seq):
        return Finished(attempt, repairs, start, commit, tuple(json.loads(paths)), *rest)
    return None


def record(tx: Transaction, lease: Lease, work: Finished) -> None:
    leases.require(tx, lease)
    _put(tx, lease.seq, work)


def forget(tx: Transaction, seq: int) -> None:
    tx.run(_FORGET, seq=seq)


def ask_for_repair(tx: Transaction, seq: int, repair: Repair) -> None:
    if work := get(tx, seq):
        _put(tx, seq, _needing(work, repair))


def _needing(work: Finished, repair: Repair) -> Finished:
    # From the second repair on it reserves all that it changes, so that a third conflict cannot come.
    paths = {*repair.paths, *(work.paths if work.repairs else ())}
    also_check = repair.also_check or work.also_check
    return replace(
        work,
        repairs=work.repairs + 1,
        paths=tuple(sorted(paths)),
        repair=repair.reason,
        also_check=also_check,
    )


def _put(tx: Transaction, seq: int, work: Finished) -> None:
    forget(tx, seq)
    row = dict(zip(finished_work.c.keys(), (seq, *astuple(work)), strict=True))
    tx.insert(finished_work, row | {"paths": json.dumps(work.paths)})


_REOPEN = Transition(
    update(tasks)
    .where(among(tasks.c.seq, "seqs"), state_is("done"))
    .values(
        state=constant("queued"),
        # The attempt that made the work is given back, so that the one which takes it up again is free.
        attempts=tasks.c.attempts - constant(1),
        **dict.fromkeys(("repository", "head", "commit_id", "result")),
        available_at=NOW,
        updated_at=NOW,
    ),
    ("seq", "queue"),
    events.record("reopened", text("reason")),
)
_SET_ERROR = (
    update(attempts)
    .where(attempts.c.task == number("seq"), attempts.c.number == number("attempt"))
    .values(error=text("reason"))
)
# A claim does not take the branch's lock. One that is under way must end before its task is looked at.
_LOCK_TASKS = select(tasks.c.seq).where(among(tasks.c.seq, "seqs")).order_by(tasks.c.seq).with_for_update()
_RUNNING = select(tasks.c.seq, tasks.c.fencing_token).where(among(tasks.c.seq, "seqs"), state_is("claimed"))
_DEPENDENCY_REOPENED = "A task that it depends on went back for repair."
_CHILDREN = select(dependencies.c.child).where(dependencies.c.parent == number("seq"))


def reopen(tx: Transaction, goal_id: str, repairs: Mapping[int, Repair]) -> list[Task]:
    """Take done tasks off their goal's branch for repair, and return those that were.

    The commits of their descendants go too, and come back after them with no new run. Descendants that are
    running are stopped, and wait with their work saved.
    """
    if not repairs:
        return []
    branches.lock(tx, goal_id)
    placed = {one.task_seq: one for one in branches.placed(tx, goal_id)}
    below = {seq: graph.below(tx, [seq]) for seq in repairs}
    seqs = list({*repairs}.union(*below.values()))
    tx.run(_LOCK_TASKS, seqs=seqs)
    found = queries.by_seqs(tx, seqs)
    going = [task for task in found if task.state == State.DONE and task.commit and task.goal_id == goal_id]
    branches.take_off(tx, (task.seq for task in going))
    for task in going:
        own = placed.get(task.seq)
        start = own.parent if own else queries.with_history(tx, task).history[-1].start_commit
        work = Finished(
            task.claims, 0, start or "", own.commit if own else task.commit or "", (), task.result
        )
        repair = repairs.get(task.seq)
        _put(tx, task.seq, _needing(work, repair) if repair else work)
        reason = repair.reason if repair else _DEPENDENCY_REOPENED
        if repair:
            tx.run(_SET_ERROR, seq=task.seq, attempt=task.claims, reason=reason)
        for _, queue in tx.change(_REOPEN, seqs=[task.seq], reason=reason.partition("\n")[0]):
            tx.notify(graph.topic(queue))
    for seq, token in tx.rows(_RUNNING, seqs=seqs):
        leases.release(tx, Lease(seq, token), _DEPENDENCY_REOPENED, 0, Outcome.WAITED)
        tx.notify(leases.CANCELLATIONS)
    # A done task in between, such as an approval, would let those below it run too soon.
    unfinished = {task.seq for task in found if task.state != State.DONE} | {task.seq for task in going}
    for seq in repairs.keys() & {task.seq for task in going}:
        missing = (below[seq] & unfinished).difference(tx.values(_CHILDREN, seq=seq))
        tx.insert(dependencies, *({"parent": seq, "child": child} for child in missing))
    graph.recount(tx, seqs)
    return [task for task in going if task.seq in repairs]


def waits_until(tx: Transaction, task: Task, work: Finished) -> int | None:
    """If another task's repair has reserved one of its paths: when that one's lease would run out."""
    assert task.goal_id
    branches.lock(tx, task.goal_id)
    holder = merge_queue.read(tx, task.goal_id).repair_holding(work.paths, task.seq)
    return holder.until_ms if holder else None
