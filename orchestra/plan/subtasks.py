"""Tasks that a task adds. They lie within a depth limit, and may do no more than their parent may."""

import re
from collections.abc import Sequence
from dataclasses import replace

from orchestra.errors import Forbidden
from orchestra.options import Spec, agent_names
from orchestra.org import confinement
from orchestra.queue import budget_scopes, creators, queries
from orchestra.queue.enqueue import enqueue
from orchestra.queue.task import Creator, NewTask, Task
from orchestra.store.engine import Transaction

_SHELL_SYNTAX = re.compile(r"[;&|<>`$()\n]")


def ran_with(task: Task) -> Spec:
    """The options of its newest attempt. The task needs its history."""
    spec = task.spec or Spec()
    if not task.history:
        return spec
    # An attempt's record has no variables, so those come from the task.
    spec = (task.history[-1].options or Spec()).over(spec)
    return spec.for_agent() if task.history[-1].agent else spec


def inherited_options(parent: Task) -> Spec:
    """The defaults that a task's subtasks have from it."""
    return ran_with(parent).only(lambda option: option.inherited)


def payload_options(parent: Task, queue: str) -> Spec | None:
    """For a payload that a task enqueues. It is work for a worker's command, setup and check.

    The workers of its parent's queue add their own options again. Another queue's know nothing of the parent.
    """
    if parent.spec is None or queue != parent.queue:
        return None
    inherited = parent.spec.only(lambda option: option.inherited)
    spec = replace(inherited, setup=None, check=None, own_check=None, directory=parent.spec.directory)
    return spec if spec.given() else None


def admit(
    tx: Transaction, parent: Task, batch: Sequence[NewTask], most_depth: int, granted: Spec
) -> list[NewTask]:
    """The batch, with the restrictions of its parent. `granted` is what the user gave that parent."""
    if budget_scopes.depth(tx, parent.id) >= most_depth:
        raise Forbidden(
            f"Subtasks may go {most_depth} levels deep (limits.subtask_depth), and this would be one more. "
            "Do the work yourself, or tell your manager."
        )
    for new in batch if not granted.accept_red else ():
        if new.spec and new.spec.accept_red:
            raise Forbidden(f"The subtask {new.key!r} has accept_red, which its parent lacks. Remove it.")
    is_restricted = parent.history[-1].agent is not None and granted.permissions != "full"
    for new in batch if is_restricted else ():
        if new.spec and (excess := _excess(new.spec, granted)):
            raise Forbidden(
                f"The subtask {new.key!r} has {excess}, which is more than its parent may do. "
                "Give it a prompt, and leave the rest to be inherited."
            )
    for new in batch if confinement.of(parent).sandbox else ():
        if new.spec and (excess := _beyond_sandbox(new.spec, granted)):
            raise Forbidden(f"The subtask {new.key!r} has {excess}, which a sandboxed task cannot give it.")
    if is_restricted:
        # Left open, they would be the worker's, which may be wider.
        least = Spec(permissions=granted.permissions)
        batch = [
            replace(new, spec=new.spec.over(least)) if new.spec and new.spec.prompt else new for new in batch
        ]
    if not (granted.hide_github_token or granted.protect or granted.review):
        return list(batch)
    return [replace(new, spec=_held_to(new.spec or Spec(), granted, parent)) for new in batch]


def _held_to(spec: Spec, granted: Spec, parent: Task) -> Spec:
    """A task cannot get round these by handing its work to a subtask."""
    review = granted.review or spec.review
    if granted.review is True and spec.agent and spec.agent != granted.agent:
        # It would choose its own reviewer, such as the stand-in, which says what it is told to.
        review = parent.history[-1].agent or next(iter(agent_names(granted.agent)), True)
    return replace(
        spec,
        hide_github_token=granted.hide_github_token or spec.hide_github_token,
        protect=tuple(dict.fromkeys([*(granted.protect or ()), *(spec.protect or ())])) or spec.protect,
        review=review,
    )


def _excess(spec: Spec, granted: Spec) -> str | None:
    if spec.permissions == "full":
        return "full permissions"
    if spec.isolation == "none" and granted.isolation == "worktree":
        return "no isolation"
    if excess := _own_inputs(spec, granted):
        return excess
    lines = filter(None, (spec.run, spec.setup, spec.check, *(spec.allow or ())))
    return next((f"the command {line!r}" for line in lines if not _may_run(line, granted)), None)


def _beyond_sandbox(spec: Spec, granted: Spec) -> str | None:
    """These are acted on outside the sandbox, and each would bring more into it."""
    if spec.review and spec.review != granted.review:
        return "a reviewer of its own"
    return "an agent of its own" if spec.agent != granted.agent else _own_inputs(spec, granted)


def _own_inputs(spec: Spec, granted: Spec) -> str | None:
    if not (spec.env or {}).items() <= (granted.env or {}).items():
        return "variables of its own"
    if not set(spec.allow_files or ()) <= set(granted.allow_files or ()):
        return "allow_files of its own"
    return None if set(spec.copy or ()) <= set(granted.copy or ()) else "files of its own to copy"


def _may_run(line: str, granted: Spec) -> bool:
    allowed = granted.allow or ()
    if line in (granted.setup, granted.check, *allowed):
        return True
    return not _SHELL_SYNTAX.search(line) and any(line.startswith(f"{one} ") for one in allowed)


def add_under(
    tx: Transaction, parent: Task, batch: Sequence[NewTask], creator: Creator
) -> tuple[list[Task], int]:
    """Put tasks in their parent's goal and queue, as `parent.key`. Returns them, and how many are new.

    They start from the code that their parent started from. A later attempt finds them again by key.
    """
    tx.lock(f"subtasks:{parent.id}")
    goal, subject = parent.goal_id, creator.subject or ""
    siblings = queries.of_goal(tx, goal) if goal else creators.tasks_of(tx, subject)
    known = {task.key: task for task in siblings}
    keys = {new.key: f"{parent.name}.{new.key}" for new in batch}

    def dependency(key: str | Task) -> str | Task:
        return known.get(keys[str(key)], keys[str(key)]) if key in keys else parent

    added = [
        replace(
            new,
            key=keys[new.key],
            goal=parent.goal_id,
            depends_on=[*map(dependency, new.depends_on)] or parent.depends_on,
        )
        for new in batch
        if keys[new.key] not in known
    ]
    known |= {task.key: task for task in enqueue(tx, parent.queue, added, creator)}
    return [known[key] for key in keys.values()], len(added)
