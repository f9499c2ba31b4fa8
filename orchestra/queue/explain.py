"""Why a task is where it is, and what would move it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestra.clock import format_duration
from orchestra.errors import listing
from orchestra.options import agent_names
from orchestra.queue import accounts, budgets, low_disks, merge_queue, queries, questions, worker_registry
from orchestra.queue.task import State, Task, Waiting
from orchestra.store.engine import Transaction


@dataclass(frozen=True, slots=True)
class Remedy:
    """A fix as data, for a front that offers it as a button."""

    action: Literal["answer", "approve", "retry", "resume", "budget", "accept-red", "start-workers"]
    # A task's id, a queue, a goal's id or a budget's scope.
    target: str
    # The question, or what is to be approved.
    asks: str | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    reason: str
    # A command that would move it on, where one is needed.
    fix: str | None = None
    blocked_by: Sequence[Task] = ()
    remedy: Remedy | None = None

    def __str__(self) -> str:
        return f"{self.reason} Try: {self.fix}" if self.fix else self.reason


_HELD = (
    Waiting.PAUSED,
    Waiting.APPROVAL,
    Waiting.QUESTION,
    Waiting.BUDGET,
    Waiting.COOLDOWN,
    Waiting.BASE_FAILING,
)


def explain(tx: Transaction, task: Task) -> Explanation:
    if task.state == State.DONE and task.branch:
        return Explanation(f"Its work is on branch {task.branch}.")
    if task.state == State.DONE:
        return Explanation(
            "Its work has landed." if task.commit else "It needs nothing more, and has no branch."
        )
    if task.waiting == Waiting.DROPPED:
        above = [one for one in queries.failed_ancestors(tx, task) if one.waiting == Waiting.DROPPED]
        ids = {one.id for one in above}
        roots = [one for one in above if ids.isdisjoint(one.depends_on)]
        flags = " ".join(f"--rerun {one.name}" for one in roots or [task])
        along = f" along with {listing([one.name for one in roots])}" if roots else ""
        return Explanation(f"It was dropped{along}. Running its plan with {flags} brings it back.")
    if task.state.has_failed:
        return Explanation(f"It {_ending(task)}", f"orchestra retry {task.id8}", (), Remedy("retry", task.id))
    now = tx.now() / 1000
    if task.waiting in (None, Waiting.QUESTION) and (asked := questions.open_of(tx, task.seq)):
        remedy = Remedy("answer", task.id, asked.question)
        return Explanation(f"It asks: {asked.question}", f"orchestra answer {task.id8} TEXT", (), remedy)
    if task.visibility_deadline is not None:
        if task.visibility_deadline > now:
            attempt = f"attempt {task.attempts} of {task.max_attempts}"
            stage = merge_queue.stages(tx).get(task.id)
            doing = f" It is {stage}." if stage else ""
            return Explanation(f"Worker {task.claimed_by} is running it, on {attempt}.{doing}")
        expired = f"The lease of {task.claimed_by} has expired, and the next claim takes it over."
        return _and_who_serves(tx, task, expired)
    match task.waiting:
        case Waiting.DEPENDENCY_FAILED:
            failed = queries.failed_ancestors(tx, task)
            causes = " ".join(f"Its dependency {_called(one)} {_ending(one)}" for one in failed[:5])
            return Explanation(
                causes, f"orchestra retry {failed[0].id8}", failed, Remedy("retry", failed[0].id)
            )
        case Waiting.DEPENDENCIES:
            pending = [parent for parent in queries.parents(tx, task) if parent.state != State.DONE]
            shown = ", ".join(f"{_called(one)}, which is {one.state}" for one in pending[:5])
            reason = f"It waits for its dependencies: {shown}{', and more' if pending[5:] else ''}."
            if held := next((one for one in pending if one.waiting in _HELD), None):
                why = explain(tx, held)
                reason = f"{reason} {_called(held)} cannot start. {why.reason}"
                return replace(why, reason=reason, blocked_by=pending)
            unserved = next((one for one in pending if one.state == State.QUEUED and not one.waiting), None)
            served = _and_who_serves(tx, unserved, reason) if unserved else Explanation(reason)
            return replace(served, blocked_by=pending)
        case Waiting.PAUSED:
            is_queue = task.queue in queries.paused(tx, "queue")
            kind, name = ("queue", task.queue) if is_queue else ("goal", task.goal_id or "")
            fix = f"orchestra resume {shlex.quote(name)}"
            return Explanation(f"Its {kind} {name} is paused.", fix, (), Remedy("resume", name))
        case Waiting.APPROVAL:
            asks = task.spec.approval if task.spec else None
            remedy = Remedy("approve", task.id, asks)
            return Explanation(f"It waits for approval: {asks}", f"orchestra approve {task.id8}", (), remedy)
        case Waiting.BUDGET:
            return over_budget(budgets.get(tx, queries.held_by(tx, task)))
        case Waiting.COOLDOWN:
            own = agent_names(task.spec.agent if task.spec else None)
            cooling = [one for one in accounts.cooling(tx) if not own or one.account.agent in own]
            out = ", ".join(f"{one.account}: {one.cause}" for one in cooling[:5])
            left = format_duration(task.available_at - now)
            return _and_who_serves(tx, task, f"It waits {left} more for a usage limit to reset ({out}).")
        case Waiting.BASE_FAILING:
            said = (queries.with_history(tx, task).history[-1].error or "").partition("\n")[0]
            return Explanation(
                f"{said} Its work is finished. Fix the base branch, and it is checked again.",
                f"orchestra retry {shlex.quote(task.goal_id or '')} --accept-red",
                remedy=Remedy("accept-red", task.goal_id or ""),
            )
        case Waiting.REPAIR:
            reason = "Its work is finished, and waits for another task's repair of the same files."
            return _and_who_serves(tx, task, reason)
        case Waiting.DELAY if task.available_at <= now:
            reason = "The rest of its budget is reserved for running agents. It starts if they leave some."
            return _and_who_serves(tx, task, reason)
        case Waiting.DELAY:
            delay = f"It waits out a delay of {format_duration(task.available_at - now)} more"
            return _and_who_serves(
                tx, task, f"{delay}, after: {_summary(task)}" if task.error else f"{delay}."
            )
    cap = ", within limits.max_agents" if task.spec and task.spec.prompt else ""
    return _and_who_serves(tx, task, f"It is ready, and waits for a free worker{cap}.")


def over_budget(budget: budgets.Budget) -> Explanation:
    kind, _, name = budget.scope.partition(":")
    name = name[:8] if kind == "task" else name
    whose = "Today's budget" if budgets.is_daily(budget.scope) else "The budget"
    whose += f" of the {kind} {name}" if name else ""
    target = {"day": "--day", "queue": "--queue=", "token": "--token="}.get(kind, "")
    if budget.limit_usd is not None and (budget.usd_left <= 0 or budget.tokens_left > 0):
        used, flag = f"${budget.usd:,.2f} of ${budget.limit_usd:,.2f}", "--usd AMOUNT"
    else:
        used, flag = f"{budget.tokens:,} of {budget.limit_tokens or 0:,} tokens", "--tokens COUNT"
    anew = " It starts anew at midnight UTC." if budgets.is_daily(budget.scope) else ""
    fix = f"orchestra budget {target}{name and shlex.quote(name)} {flag}"
    remedy = Remedy("budget", budget.scope)
    if budget.is_spent or budget.limit_usd is None:
        return Explanation(f"{whose} is spent: {used}.{anew}", fix, (), remedy)
    left = f"${budget.usd_left:,.2f} of ${budget.limit_usd:,.2f} left"
    reason = f"{whose} has {left}, which is less than the agent's usd_per_run.{anew}"
    return Explanation(reason, fix, (), remedy)


def _and_who_serves(tx: Transaction, task: Task, reason: str) -> Explanation:
    if shortage := low_disks.of_queue(tx, task.queue):
        return Explanation(f"{reason} {shortage}", low_disks.FIX)
    if worker_registry.serving(tx, task.queue):
        return Explanation(reason)
    if task.is_pipeline_function:
        return Explanation(f"{reason} Only its pipeline's Python program can run it. Run that program again.")
    command = "" if task.spec else " -- COMMAND"
    fix = f"orchestra worker --queue {shlex.quote(task.queue)}{command}"
    remedy = Remedy("start-workers", task.goal_id) if task.goal_id and task.spec else None
    return Explanation(f"{reason} No worker serves the queue {task.queue}.", fix, (), remedy)


def _called(task: Task) -> str:
    return f"{task.key} ({task.id8})" if task.key else task.id8


def _ending(task: Task) -> str:
    if task.state == State.CANCELLED:
        return "was cancelled."
    if task.spec and task.spec.approval:
        return f"was not approved. {_summary(task)}"
    tries = f"{task.attempts} attempt{'' if task.attempts == 1 else 's'}"
    how = "failed" if task.state == State.FAILED else f"is dead after {tries}"
    return f"{how}: {_summary(task)}" if task.error else f"{how}."


def _summary(task: Task) -> str:
    return (task.error or "").strip().partition("\n")[0][:300].rstrip(".:") + "."
