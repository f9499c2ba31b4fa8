"""Which of a goal's tasks land, and why the others do not."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from orchestra.errors import InvalidInput, NotFound, did_you_mean
from orchestra.queue.task import State, Task, Waiting

_NEEDS_APPROVAL = "needs the approval"


@dataclass(frozen=True, slots=True)
class LeftOut:
    task: Task
    reason: str
    # It is done, and lands once an approval is given.
    is_held: bool = False


@dataclass(frozen=True)
class Choice:
    chosen: list[Task]
    left_out: list[LeftOut]

    @property
    def tasks(self) -> list[Task]:
        return [*self.chosen, *(one.task for one in self.left_out)]

    @property
    def held(self) -> list[Task]:
        return [one.task for one in self.left_out if one.is_held and one.task.commit]

    def without(self, reasons: Mapping[str, str]) -> "Choice":
        """Less some more tasks, by id, and their descendants."""
        children, why = children_of(self.tasks), dict(reasons)
        for task in self.chosen:
            for below in reach([task.id], children.__getitem__) if task.id in reasons else ():
                why.setdefault(below, f"depends on {task.name}, which is held back")
        held = [LeftOut(task, why[task.id], is_held=True) for task in self.chosen if task.id in why]
        return Choice([task for task in self.chosen if task.id not in why], [*self.left_out, *held])


def choose(tasks: Sequence[Task], only: Sequence[str], skip: Sequence[str], by_person: bool) -> Choice:
    """A task builds on its ancestors' code, so `only` brings ancestors along, and `skip` drops descendants.

    An approval that is not given holds back the work that it is about. Only a person can go past one, by
    skipping it or by naming that work in `only`.
    """
    if only and skip:
        raise InvalidInput("Give --only or --skip, not both.")
    by_id = {task.id: task for task in tasks}
    children = children_of(tasks)

    def parents(task_id: str) -> list[str]:
        return [parent for parent in by_id[task_id].depends_on if parent in by_id]

    def unapproved_parents(task_id: str) -> list[str]:
        return [one for one in parents(task_id) if not (_is_approval(by_id[one]) and _is_done(by_id[one]))]

    reasons = {task.id: _unfinished(task) for task in tasks if not _is_done(task)}

    def leave_out(task_ids: Iterable[str], reason: str) -> None:
        for task_id in task_ids:
            reasons.setdefault(task_id, reason)

    skipped = [_named(tasks, name) for name in skip]
    leave_out((task.id for task in skipped), "skipped")
    for task in skipped:
        leave_out(reach([task.id], children.__getitem__), f"depends on {task.name}, which is skipped")
    if only:
        leave_out(by_id.keys() - reach([_named(tasks, name).id for name in only], parents), "not asked for")
    for task in tasks:
        if _is_approval(task) and not _is_done(task) and not (by_person and (only or task in skipped)):
            held = reach(reach([task.id], unapproved_parents), children.__getitem__)
            leave_out(held, f"{_NEEDS_APPROVAL} {task.name}")
    return Choice(
        [task for task in tasks if task.id not in reasons],
        [
            LeftOut(task, reason, reason.startswith(_NEEDS_APPROVAL))
            for task in tasks
            if (reason := reasons.get(task.id))
        ],
    )


def children_of(tasks: Iterable[Task]) -> dict[str, list[str]]:
    """By id. An id with none gives an empty list."""
    children = defaultdict(list)
    for task in tasks:
        for parent in task.depends_on:
            children[parent].append(task.id)
    return children


def _is_done(task: Task) -> bool:
    return task.state == State.DONE


def _is_approval(task: Task) -> bool:
    return bool(task.spec and task.spec.approval)


def _unfinished(task: Task) -> str:
    if task.waiting == Waiting.DROPPED:
        return "dropped"
    if _is_approval(task):
        return "rejected" if task.state == State.FAILED else "not approved"
    state = "running" if task.state == State.CLAIMED else task.state
    return f"not done: {state}" + (f" ({task.waiting})" if task.waiting else "")


def reach(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(start)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def _named(tasks: Sequence[Task], name: str) -> Task:
    found = [task for task in tasks if task.key == name]
    found = found or [task for task in tasks if len(name) >= 4 and task.id.startswith(name)]
    if len(found) != 1:
        hint = did_you_mean(name, [task.name for task in tasks]) or " Give a task's key or id."
        raise NotFound(f"The goal has no task {name!r}.{hint}")
    return found[0]
