"""Putting a plan's tasks into its goal: old keys are reused, new ones added, reruns replaced."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import select, update

from orchestra import events
from orchestra.errors import Conflict, Forbidden, InvalidInput, did_you_mean, listing
from orchestra.options import Spec
from orchestra.org.authority import ROOT
from orchestra.plan import find_goal, lists
from orchestra.plan.formats.task_list import TaskList
from orchestra.queue import branches, budgets, control, goals, graph, holds, queries
from orchestra.queue.budgets import Limit
from orchestra.queue.enqueue import enqueue
from orchestra.queue.goals import Goal
from orchestra.queue.task import Creator, NewTask, State, Task, Waiting
from orchestra.store.engine import Transaction
from orchestra.store.schema.queue import tasks
from orchestra.store.sql import among, constant, number, text


@dataclass(frozen=True)
class CompiledPlan:
    """A checked plan. Its goal has no id or number until it is stored."""

    goal: Goal
    tasks: Sequence[NewTask]
    warnings: Sequence[str] = ()
    rerun: Collection[str] = ()
    fresh: bool = False
    # The plan's own, and what its submitter gave in place of that.
    budget: Limit = field(default_factory=Limit)
    given_budget: Limit = field(default_factory=Limit)
    # By a task's key, its dependencies that a Markdown plan has ticked off.
    ticked_after: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What the orchestra.toml that counts for it gives.
    defaults: Spec = field(default_factory=Spec)
    has_commit: find_goal.HasCommit = lambda _: False
    # What the plan or its orchestra.toml says. A new goal integrates unless this is False.
    integrate: bool | None = None
    # What its submitter asks for. None leaves the goal's landing as it was asked for before.
    accept_red: bool = False
    land: bool | None = None
    task_list: TaskList | None = None
    list_file: lists.ListFile | None = None
    # It came as text or a table, and so may hold only the tasks that it adds to its goal.
    may_be_partial: bool = False


@dataclass(frozen=True)
class Changes:
    """What submitting a plan would do. `goal` is None if it would begin a new one."""

    goal: Goal | None
    kept: dict[str, Task]
    replaced: list[int]
    added: list[NewTask]
    # By key, the tasks that are replaced only because their place in a list's order changed.
    moved: dict[str, Task] = field(default_factory=dict)
    # The plan adds to its goal, and repeats none of its tasks.
    is_addition: bool = False


@dataclass(frozen=True)
class Submission:
    goal: Goal
    tasks: list[Task]
    added: int
    warnings: Sequence[str]


_FROM_A_REDO = ("feedback", "redo_from", "redo_of")
_KEPT_FIELDS = ("directory", "repository", "base", *_FROM_A_REDO)
_SOON = (None, Waiting.DELAY, Waiting.COOLDOWN, Waiting.REPAIR)
_ALLOWANCES = select(tasks.c.seq, tasks.c.allowance).where(queries.IN_GOAL)
_SET_KEY = update(tasks).where(tasks.c.seq == number("task_seq")).values(key=text("new_key"))
_REPLACE = update(tasks).where(among(tasks.c.seq, "seqs")).values(replaced=constant(1))


def queue_of(tx: Transaction, plan: CompiledPlan) -> str:
    """A plan that has run before keeps its queue, whatever its repository's identity is now."""
    found = _goals_of(tx, plan)
    return (find_goal.to_resume(found, plan.goal) or next(iter(found), plan.goal)).queue


def goal_of(tx: Transaction, plan: CompiledPlan) -> Goal | None:
    """The one that submitting it would go on with."""
    return None if plan.fresh else find_goal.to_resume(_goals_of(tx, plan), plan.goal)


def join(tx: Transaction, plan: CompiledPlan) -> tuple[Goal, set[str]]:
    """For a plan that adds to a goal: its `goal`, and the keys there. A file may have begun that goal.

    Its name may be the goal's id, which is what the caller was told.
    """
    goal = goal_of(tx, plan)
    if goal is None and not plan.goal.plan:
        name = plan.goal.name
        found = []
        for one in goals.named(tx, name) or filter(None, [goals.get(tx, name)]):
            tried = replace(plan, goal=replace(plan.goal, name=one.name, plan=one.plan))
            found += [(tried, one)] if goal_of(tx, tried) == one else []
        if len(found) == 1:
            plan, goal = found[0]
    return plan.goal, {task.key for task in queries.of_goal(tx, goal.id) if task.key} if goal else set()


def compare(tx: Transaction, plan: CompiledPlan) -> Changes:
    planned = {new.key or "": new for new in plan.tasks}
    for key in plan.rerun:
        if key not in planned:
            raise InvalidInput(f"The plan has no task {key!r} to rerun.{did_you_mean(key, planned)}")
    goal = goal_of(tx, plan)
    if goal is None:
        return Changes(None, {}, [], list(plan.tasks))
    current = queries.of_goal(tx, goal.id)
    edits = lists.Edits({task.key: task for task in current if task.key})
    if plan.task_list:
        edits = lists.follow(plan.task_list, current, planned)
    stored = edits.stored
    rerun = with_descendants(tx, [stored[key].seq for key in plan.rerun if key in stored])
    outdated = rerun | with_descendants(tx, edits.outdated)
    kept = {key: task for key, task in stored.items() if task.seq not in outdated}
    keys_by_id = {task.id: key for key, task in stored.items()}
    allowances: dict[int, int] = dict(tx.rows(_ALLOWANCES, goal_id=goal.id))
    for key in plan.ticked_after.keys() & planned.keys():
        ticked = _still_needed(plan.ticked_after[key], kept, kept.get(key))
        planned[key] = replace(planned[key], depends_on=[*planned[key].depends_on, *ticked])

    def differs(key: str, task: Task) -> bool:
        new = planned[key]
        if plan.task_list and key in edits.unchanged:
            new = _as_stored(new, task, keep_order=not plan.task_list.is_ours, keys_by_id=keys_by_id)
        return _differs(new, task, allowances[task.seq], keys_by_id)

    def reruns(keys: list[str]) -> str:
        return " ".join(f"--rerun {shlex.quote(key)}" for key in keys[:10])

    if changed := [key for key, task in kept.items() if key in planned and differs(key, task)]:
        raise Conflict(
            f"The task {', '.join(map(repr, changed[:10]))} has changed since it was submitted. "
            f"Add {reruns(changed)} to replace it and what depends on it, or --fresh to begin a new goal."
        )
    # Not run without asking: a stash or a checkout also takes ticks away.
    file = lists.file_of(tx, goal.id) if plan.list_file else None
    if reopened := [key for key, task in kept.items() if file and key in planned and task.id in file.ticked]:
        raise Conflict(
            f"The task {', '.join(map(repr, reopened[:10]))} has landed and was ticked, but is open in the "
            f"list. Add {reruns(reopened)} to run it again, or tick it."
        )
    replaced = [task.seq for task in stored.values() if task.seq in outdated]
    for key, task in stored.items():
        is_lost = task.seq in outdated - rerun - {*edits.outdated} and key not in planned
        if is_lost and task.state.is_live and not task.parent_id:
            raise Conflict(
                f"The task {task.name!r} is not in the list, and comes after one that this edit moves or "
                f"removes. Take it out with `orchestra drop {task.id8}`, and add it again afterwards."
            )
    added = [new for key, new in planned.items() if key not in kept]
    moved = {
        key: stored[key]
        for key in edits.unchanged & planned.keys() - kept.keys()
        if stored[key].seq not in rerun
    }
    for new in added:
        for key in map(str, new.depends_on):
            if key not in kept and key not in planned:
                raise Conflict(
                    f"The task {new.key!r} comes after {key!r}, which the goal would no longer have. "
                    "Put that task in the plan too."
                )
            if key in kept and kept[key].waiting == Waiting.DROPPED and new.key not in moved:
                raise Conflict(
                    f"The task {new.key!r} comes after {key!r}, which was dropped. "
                    f"Add --rerun {shlex.quote(key)}, or take it out of `after`."
                )
    names_others = any(key not in planned for new in plan.tasks for key in new.depends_on)
    is_addition = names_others or (plan.may_be_partial and stored.keys().isdisjoint(planned))
    return Changes(goal, kept, replaced, added, moved, is_addition)


def submit(tx: Transaction, plan: CompiledPlan, creator: Creator) -> Submission:
    tx.lock(f"goal:{plan.goal.name}")
    find_goal.adopt(tx, _goals_of(tx, plan), plan.goal)
    changes = compare(tx, plan)
    if creator.subject not in (None, ROOT):
        _require_approvals_kept(tx, changes)
    if changes.is_addition:
        plan = replace(plan, land=plan.land or None)
    goal = changes.goal or _begin_goal(tx, replace(plan.goal, queue=queue_of(tx, plan)), creator)
    if plan.goal.workers:
        goal = replace(goal, workers=plan.goal.workers)
        goals.change(tx, goal.id, workers=goal.workers)
    # A goal from before goals had branches keeps its tasks apart, as they began.
    branch = branches.ensure(tx, goal, integrates=changes.goal is None and plan.integrate is not False)
    warnings = list(plan.warnings)
    if creator.subject in (None, ROOT, goal.creator):
        if branch:
            branch = _update_branch(tx, branch, plan)
        find_goal.set_specs(tx, _refreshed(plan, changes.kept))
        warnings += _set_budget(tx, goal, plan)
        if plan.list_file:
            lists.remember(tx, goal.id, plan.list_file)
    elif plan.given_budget or plan.accept_red or plan.land:
        raise Forbidden(
            f"Only a person or its submitter can change the budget, checks or landing of the goal {goal.id}."
        )
    retire(tx, changes.replaced, "Replaced by a rerun." if plan.rerun else "Its list was edited.")
    for key, task in changes.kept.items():
        if key != task.key:
            tx.run(_SET_KEY, task_seq=task.seq, new_key=key)
    if changes.goal:
        warnings += find_goal.replace_lost_base(tx, goal, plan.goal, plan.has_commit)
    batch = [
        replace(new, goal=goal.id, depends_on=[changes.kept.get(str(key), key) for key in new.depends_on])
        for new in (_with_feedback(new, changes.moved.get(new.key or "")) for new in changes.added)
    ]
    if goal.repository != plan.goal.repository:
        # Commits on two histories could not be combined.
        place = Spec(repository=goal.repository, base=goal.base_commit)
        batch = [replace(new, spec=new.spec and place.over(new.spec)) for new in batch]
        if not (branch and branch.integrates):
            warnings.append(
                f"The repository's first commit has changed since {goal.id} began, so all its tasks start "
                "from its old base. --fresh begins a new goal on the new history."
            )
    by_key = {key: replace(task, key=key) for key, task in changes.kept.items()}
    by_key |= {task.key or "": task for task in enqueue(tx, goal.queue, batch, creator)}
    for key, old in changes.moved.items():
        if old.waiting == Waiting.DROPPED:
            control.drop(tx, by_key[key])
        elif old.state == State.CANCELLED:
            control.cancel_live(tx, [by_key[key].seq])
        if old.state == State.CANCELLED:
            by_key[key] = queries.get(tx, by_key[key].id)
    planned = [by_key.pop(new.key or "") for new in plan.tasks]
    dropped = [key for key, task in by_key.items() if task.state.is_live and not task.parent_id]
    if any(map(lists.is_from_list, changes.kept.values())) and plan.list_file:
        dropped = [key for key in dropped if lists.is_from_list(by_key[key])]
    if dropped and not changes.is_addition:
        warnings.append(
            f"No longer in the plan, but still in the queue: {', '.join(dropped[:10])}. Cancel them."
        )
    if changes.is_addition:
        warnings += _unchecked(changes)
    if plan.fresh:
        warnings += _unfinished_before(tx, goal)
    return Submission(goal, planned, len(batch) - len(changes.moved), warnings)


def _require_approvals_kept(tx: Transaction, changes: Changes) -> None:
    """An approval that is replaced and not asked again would let the rest of its work land."""
    asked = {new.key: new for new in changes.added if new.spec and new.spec.approval}
    for old in queries.by_seqs(tx, changes.replaced):
        if old.spec and old.spec.approval and old.state != State.DONE:
            about = {parent.key for parent in queries.parents(tx, old)}
            if old.key not in asked or not about <= set(asked[old.key].depends_on):
                raise Forbidden(
                    f"That would remove the approval {old.name}, which only a person can. "
                    "Put it in the plan as it was, or call redo_task on the work that it is about."
                )


def _unchecked(changes: Changes) -> list[str]:
    specs = (task.spec for task in changes.kept.values() if task.spec)
    check = next((spec.check for spec in specs if spec.check and not spec.own_check), None)
    keys = [new.key or "" for new in changes.added if new.spec and not (new.spec.check or new.spec.approval)]
    if not (check and keys):
        return []
    return [f"The goal's check, {check!r}, is not run for {listing(keys, 5)}. Repeat `check` in each plan."]


def _set_budget(tx: Transaction, goal: Goal, plan: CompiledPlan) -> list[str]:
    scope, given = f"goal:{goal.id}", plan.given_budget.usd
    budgets.set_from_plan(tx, scope, plan.budget, given)
    if given is None or (kept := budgets.get(tx, scope).limit_usd) == round(given, 6):
        return []
    return [
        f"The budget stays at ${kept:,.2f}, which was set after ${given:,.2f} was first given. "
        f"To change it: orchestra budget {shlex.quote(goal.id)} --usd {given:g}"
    ]


def _update_branch(tx: Transaction, branch: branches.Branch, plan: CompiledPlan) -> branches.Branch:
    if plan.integrate is not None:
        branches.set_integrating(tx, branch.goal_id, plan.integrate)
    if plan.accept_red:
        branches.accept_red(tx, branch.goal_id)
    if plan.land is not None:
        branches.change(tx, branch.goal_id, land_when_done=plan.land, landing_tried=None)
    # The base may have been fixed, in git or in the environment.
    holds.lift(tx, branches.red_base(branch.goal_id))
    return branches.require(tx, branch.goal_id)


def retire(tx: Transaction, seqs: list[int], reason: str) -> None:
    """Make way for new tasks under the same keys."""
    branches.take_off(tx, seqs)
    control.cancel_live(tx, seqs, reason)
    tx.run(_REPLACE, seqs=seqs)


def with_descendants(tx: Transaction, seqs: list[int]) -> set[int]:
    return {*seqs, *graph.below(tx, seqs)}


def _unfinished_before(tx: Transaction, goal: Goal) -> list[str]:
    """Goals of one name share a queue, so a new goal's workers would also run what an old one left."""
    unfinished = {name for name, counts in queries.goal_counts(tx).items() if counts.queued}
    return [
        f"The earlier goal {old.id} has unfinished tasks, which the same workers will run. "
        f"To hold them: orchestra pause {shlex.quote(old.id)}"
        for old in goals.of_group(tx, "queue", goal.queue)
        if old.id != goal.id
        and old.id in unfinished
        and any(task.state.is_live and task.waiting in _SOON for task in queries.of_goal(tx, old.id))
    ][:3]


def _goals_of(tx: Transaction, plan: CompiledPlan) -> list[Goal]:
    return find_goal.goals_of_plan(tx, plan.goal, plan.has_commit)


def _refreshed(plan: CompiledPlan, kept: Mapping[str, Task]) -> Iterator[tuple[Task, Spec]]:
    """Kept tasks take the plan's options that need no rerun, such as `accept_red`, but not its base."""
    for new in plan.tasks:
        if (task := kept.get(new.key or "")) and task.spec and new.spec:
            yield task, replace(new.spec, **{name: getattr(task.spec, name) for name in _KEPT_FIELDS})


def _begin_goal(tx: Transaction, wanted: Goal, creator: Creator) -> Goal:
    number = goals.next_number(tx, wanted.name)
    goal = replace(
        wanted,
        id=f"{wanted.name}.{number}",
        number=number,
        creator=creator.subject,
        created_at=tx.now() / 1000,
    )
    goals.add(tx, goal)
    events.log(tx, "submitted", queue=goal.queue, goal=goal.id)
    return goal


def _still_needed(ticked: Sequence[str], kept: Mapping[str, Task], dependent: Task | None) -> list[str]:
    """A ticked task that the goal has still passes on its commit. Nothing waits for one that failed."""
    return [
        key
        for key in ticked
        if key in kept
        and not kept[key].state.has_failed
        and (dependent is None or kept[key].id in dependent.depends_on)
    ]


def _as_stored(new: NewTask, task: Task, keep_order: bool, keys_by_id: dict[str, str]) -> NewTask:
    """An entry of a list whose text is as it was, without the differences that need no rerun."""
    assert new.spec and task.spec
    spec = replace(new.spec, prompt=task.spec.prompt, expect_change=task.spec.expect_change)
    new = replace(new, title=task.title, spec=spec)
    if keep_order:
        parents = [keys_by_id[one] for one in task.depends_on if one in keys_by_id]
        new = replace(new, priority=task.priority, depends_on=parents)
    return new


def _with_feedback(new: NewTask, old: Task | None) -> NewTask:
    """One that was sent back and then moved is still told why."""
    if not (old and old.spec and new.spec):
        return new
    return replace(new, spec=replace(new.spec, **{name: getattr(old.spec, name) for name in _FROM_A_REDO}))


def _differs(new: NewTask, task: Task, allowance: int, keys_by_id: dict[str, str]) -> bool:
    if (new.title, new.priority, new.max_attempts) != (task.title, task.priority, allowance):
        return True
    # A dependency that was purged has no key to compare.
    after = {keys_by_id.get(parent) for parent in task.depends_on}
    if None not in after and after != set(new.depends_on):
        return True
    return _compared(new.spec) != _compared(task.spec)


def _compared(spec: Spec | None) -> Spec | None:
    # An earlier release stored an agent's defaults with its task.
    return spec and (spec.for_agent() if spec.prompt else spec).only(lambda option: option.compared)
