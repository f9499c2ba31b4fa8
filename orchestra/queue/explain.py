"""Why a task is where it is, and what would move it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from orchestra.clock import format_duration
from orchestra.queue import queries, roster
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction


@dataclass(frozen=True, slots=True)
class Explanation:
    reason: str
    # A command that would move it on, where one is needed.
    fix: str | None = None
    blocked_by: Sequence[Task] = ()

    def __str__(self) -> str:
        return f"{self.reason} Try: {self.fix}" if self.fix else self.reason


def explain(tx: Transaction, task: Task) -> Explanation:
    if task.state == State.DONE:
        return Explanation(f"It is done, on branch {task.branch}." if task.branch else "It is done.")
    if task.state.has_failed:
        return Explanation(f"It {_ending(task)}", f"orchestra retry {task.id8}")
    now = tx.now() / 1000
    if task.visibility_deadline is not None:
        if task.visibility_deadline > now:
            attempt = f"attempt {task.attempts} of {task.max_attempts}"
            return Explanation(f"Worker {task.claimed_by} is running it, on {attempt}.")
        expired = f"The lease of {task.claimed_by} has expired, and the next claim takes it over."
        return _and_who_serves(tx, task, expired)
    match task.waiting:
        case Waiting.DEPENDENCY_FAILED:
            failed = queries.failed_ancestors(tx, task)
            causes = " ".join(f"Its dependency {_called(one)} {_ending(one)}" for one in failed[:5])
            return Explanation(causes, f"orchestra retry {failed[0].id8}", failed)
        case Waiting.DEPENDENCIES:
            pending = [parent for parent in queries.parents(tx, task) if parent.state != State.DONE]
            shown = ", ".join(f"{_called(one)}, which is {one.state}" for one in pending[:5])
            reason = f"It waits for its dependencies: {shown}{', and more' if pending[5:] else ''}."
            if paused := next((one for one in pending if one.waiting == Waiting.PAUSED), None):
                why = explain(tx, paused)
                return Explanation(f"{reason} {_called(paused)} cannot start. {why.reason}", why.fix, pending)
            unserved = next((one for one in pending if one.state == State.QUEUED and not one.waiting), None)
            served = _and_who_serves(tx, unserved, reason) if unserved else Explanation(reason)
            return Explanation(served.reason, served.fix, pending)
        case Waiting.PAUSED:
            is_queue = task.queue in queries.paused(tx, "queue")
            kind, name = ("queue", task.queue) if is_queue else ("goal", task.goal_id or "")
            return Explanation(f"Its {kind} {name} is paused.", f"orchestra resume {shlex.quote(name)}")
        case Waiting.DELAY:
            delay = f"It waits out a delay of {format_duration(task.available_at - now)} more"
            return _and_who_serves(
                tx, task, f"{delay}, after: {_summary(task)}" if task.error else f"{delay}."
            )
    return _and_who_serves(tx, task, "It is ready, and waits for a free worker.")


def _and_who_serves(tx: Transaction, task: Task, reason: str) -> Explanation:
    if roster.serving(tx, task.queue):
        return Explanation(reason)
    command = "" if task.spec else " -- COMMAND"
    fix = f"orchestra worker --queue {shlex.quote(task.queue)}{command}"
    return Explanation(f"{reason} No worker serves the queue {task.queue}.", fix)


def _called(task: Task) -> str:
    return f"{task.key} ({task.id8})" if task.key else task.id8


def _ending(task: Task) -> str:
    if task.state == State.CANCELLED:
        return "was cancelled."
    tries = f"{task.attempts} attempt{'' if task.attempts == 1 else 's'}"
    how = "failed" if task.state == State.FAILED else f"is dead after {tries}"
    return f"{how}: {_summary(task)}" if task.error else f"{how}."


def _summary(task: Task) -> str:
    return (task.error or "").strip().partition("\n")[0][:300].rstrip(".:") + "."
