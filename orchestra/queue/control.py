"""What a person or a manager does to tasks: cancel, retry, pause and purge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, case, delete, func, null, select, update

from orchestra import events, limits
from orchestra.errors import Conflict
from orchestra.queue import accounts, branches, finished, graph, history, holds, queries
from orchestra.queue.leases import CANCELLATIONS, end_attempt
from orchestra.queue.task import Outcome, State, Task, Waiting, attempt_ref
from orchestra.store.engine import Transaction
from orchestra.store.schema.branches import merge_queue
from orchestra.store.schema.budgets import questions, statuses
from orchestra.store.schema.queue import (
    HAS_FAILED,
    HOLDS_KEY,
    IN_QUEUE,
    IS_CURRENT,
    IS_LIVE,
    attempts,
    dependencies,
    pauses,
    state_is,
    tasks,
)
from orchestra.store.sql import NOW, Transition, among, constant, text


@dataclass(frozen=True, slots=True)
class Group:
    """The tasks of a queue, or of a goal."""

    kind: Literal["queue", "goal"]
    name: str

    @property
    def members(self) -> ColumnElement[bool]:
        return tasks.c[self.kind] == self.name

    def log(self, tx: Transaction, event: str, detail: str | None = None) -> None:
        events.log(tx, event, detail=detail, **{self.kind: self.name})


_CANCEL = Transition(
    update(tasks)
    .where(among(tasks.c.seq, "seqs"), IS_LIVE)
    .values(
        state=constant("cancelled"),
        due_at=null(),
        hold=case((tasks.c.held_by.is_(None), tasks.c.hold)),
        held_by=null(),
        updated_at=NOW,
    ),
    ("seq", "queue"),
    events.record("cancelled", text("reason")),
    end_attempt,
)


def cancel_live(tx: Transaction, seqs: list[int], reason: str | None = None) -> None:
    for _, queue in tx.change(_CANCEL, seqs=seqs, ending=Outcome.CANCELLED.value, reason=reason):
        tx.notify(graph.topic(queue))
        tx.notify(CANCELLATIONS)


def cancel(tx: Transaction, task: Task) -> Task:
    """End a queued or running task. Its dependents wait, so that a retry can revive them."""
    cancel_live(tx, [task.seq])
    task = queries.get(tx, task.id)
    if task.state != State.CANCELLED:
        raise Conflict(f"Task {task.name} is already {task.state}, so there is nothing to cancel.")
    return task


_RETRY = Transition(
    update(tasks)
    .where(among(tasks.c.seq, "seqs"), HAS_FAILED, IS_CURRENT)
    .values(
        state=constant("queued"),
        max_attempts=tasks.c.attempts + tasks.c.allowance,
        retried_after=tasks.c.claims,
        available_at=NOW,
        updated_at=NOW,
    ),
    ("seq",),
    events.record("retried"),
)
_KEY_HOLDER = select(tasks.c.id).where(IN_QUEUE, tasks.c.dedupe_key == text("wanted"), HOLDS_KEY)


def retry(tx: Transaction, task: Task, feedback: str | None = None) -> Task:
    """Queue a failed, dead or cancelled task again with new attempts. Its dependents revive with it.

    For one that waits out a cool-down, the accounts are tried again now, and so is a red base.
    """
    if task.waiting == Waiting.DROPPED:
        raise Conflict(
            f"Task {task.name} was dropped. To bring it back, run its plan with --rerun {task.name}."
        )
    if task.waiting == Waiting.BASE_FAILING:
        holds.lift(tx, branches.red_base(task.goal_id or ""))
        _give_feedback(tx, task, feedback)
        return queries.get(tx, task.id)
    if task.waiting == Waiting.COOLDOWN and not feedback:
        accounts.forget_cooldowns(tx)
        return queries.get(tx, task.id)
    tx.lock("purge", shared=True)
    if task.state.has_failed and (
        holder := tx.value(_KEY_HOLDER, queue_name=task.queue, wanted=task.dedupe_key)
    ):
        raise Conflict(
            f"Task {task.name} cannot be retried while the newer task {holder} holds its dedupe key "
            f"{task.dedupe_key!r}. Let that one run, or cancel it first."
        )
    if not tx.change(_RETRY, seqs=[task.seq]):
        raise Conflict(_why_no_retry(tx, queries.get(tx, task.id)))
    _give_feedback(tx, task, feedback)
    tx.notify(graph.topic(task.queue))
    return queries.get(tx, task.id)


def retry_many(
    tx: Transaction, found: Sequence[Task], feedback: str | None = None, accept_red: bool = False
) -> list[Task]:
    """All of them, or none. With `accept_red`, their goals accept the failures that the base has."""
    tasks_by_id = {task.id: task for task in found}
    goal_ids = sorted({task.goal_id for task in found if task.goal_id})
    for goal_id in goal_ids:
        branches.lock(tx, goal_id)
    told = [task for task in found if task.claims] or found
    retried = [retry(tx, task, feedback if task in told else None) for task in tasks_by_id.values()]
    for goal_id in goal_ids if accept_red else ():
        if branches.get(tx, goal_id):
            branches.accept_red(tx, goal_id)
    return retried


def _give_feedback(tx: Transaction, task: Task, feedback: str | None) -> None:
    if not feedback:
        return
    if not task.claims:
        raise Conflict(f"Task {task.name} has not run yet, so it takes no feedback. Retry it without.")
    limits.check_text("The feedback", feedback, limits.PAYLOAD_BYTES)
    history.note(tx, task.seq, task.claims, feedback=feedback)
    # Finished work would go on without its agent, which would then never hear this.
    finished.ask_for_repair(tx, task.seq, finished.Repair("It was retried with feedback."))


_DROP = Transition(
    update(tasks)
    .where(among(tasks.c.seq, "seqs"))
    .values(
        state=constant("cancelled"), hold=constant("dropped"), commit_id=null(), head=null(), updated_at=NOW
    ),
    ("seq", "queue"),
    events.record("dropped"),
)


def drop(tx: Transaction, task: Task) -> list[Task]:
    """Take a task and its descendants out of their goal. Their work stays under its refs."""
    if task.goal_id is None:
        raise Conflict(f"Task {task.name} is in no goal. `orchestra cancel {task.id8}` ends it.")
    current = {one.seq: one for one in queries.of_goal(tx, task.goal_id)}
    if task.seq not in current:
        raise Conflict(f"Task {task.id8} has been replaced. Drop the newer one.")
    seqs = sorted(current.keys() & {task.seq, *graph.below(tx, [task.seq])})
    going = [seq for seq in seqs if current[seq].waiting != Waiting.DROPPED]
    branches.take_off(tx, going)
    cancel_live(tx, going, "It was dropped.")
    for one in queries.by_seqs(tx, going):
        if one.commit:
            history.note(tx, one.seq, one.claims, saved_ref=attempt_ref(one.id8, one.claims, "head"))
    for _, queue in tx.change(_DROP, seqs=going):
        tx.notify(graph.topic(queue))
    graph.recount(tx, list(graph.below(tx, going)))
    return queries.by_seqs(tx, seqs)


def _why_no_retry(tx: Transaction, task: Task) -> str:
    if task.state.has_failed:
        return f"Task {task.id8} was replaced by a rerun. Retry the newer task, {task.name}."
    if task.waiting == Waiting.DEPENDENCY_FAILED:
        failed = ", ".join(one.name for one in queries.failed_ancestors(tx, task))
        return f"Task {task.name} has not failed; it waits for {failed}. Retry that instead."
    return f"Task {task.name} is {task.state}. Only a failed, dead or cancelled task can be retried."


def set_paused(tx: Transaction, group: Group, paused: bool) -> None:
    """Stop or allow new claims. Running attempts go on."""
    limits.check_name(f"A {group.kind}'s name", group.name)
    tx.lock("pause")
    if (group.name in queries.paused(tx, group.kind)) == paused:
        return
    if paused:
        tx.insert(pauses, {"kind": group.kind, "name": group.name})
    else:
        tx.run(delete(pauses).where(pauses.c.kind == group.kind, pauses.c.name == group.name))
    queues = [group.name]
    if group.kind == "goal":
        # A goal shares its queues. Its tasks leave the ready index, or claims would wade through them.
        mark = update(tasks).where(group.members).values(paused=int(paused)).returning(tasks.c.queue)
        queues = tx.values(mark)
    for queue in set(queues):
        tx.notify(graph.topic(queue))
    group.log(tx, "paused" if paused else "resumed")


def purge(tx: Transaction, group: Group) -> int:
    """Delete finished tasks, except the ancestors of tasks that stay and may yet run."""
    tx.lock("purge")
    elsewhere = func.coalesce(tasks.c[group.kind], "") != group.name
    may_yet_run = select(tasks.c.seq).where(IS_LIVE | (elsewhere & ~state_is("done")))
    needed = select(graph.ancestors(may_yet_run))
    seqs = tx.values(select(tasks.c.seq).where(group.members, ~IS_LIVE, tasks.c.seq.not_in(needed)))
    branches.take_off(tx, seqs)
    subjects = select(constant("task:") + tasks.c.id).where(among(tasks.c.seq, "seqs"))
    tx.run(delete(statuses).where(statuses.c.subject.in_(subjects)), seqs=seqs)
    for column in (
        attempts.c.task,
        merge_queue.c.task,
        questions.c.task,
        dependencies.c.parent,
        dependencies.c.child,
        tasks.c.seq,
    ):
        tx.run(delete(column.table).where(among(column, "seqs")), seqs=seqs)
    if seqs:
        group.log(tx, "purged", f"{len(seqs)} tasks")
    return len(seqs)
