"""From a plan to the tasks that it stands for, with every mistake found first."""

from collections.abc import Collection
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from orchestra import limits
from orchestra.errors import did_you_mean
from orchestra.options import KINDS, NO_TTY_FOR_AGENTS, Spec
from orchestra.plan import DEFAULTS_FILE
from orchestra.plan.formats.source import Source
from orchestra.plan.formats.task_list import lowest_first
from orchestra.plan.model import Defaults, Plan, PlanTask
from orchestra.plan.project import Project
from orchestra.queue.task import NewTask

MAX_ATTEMPTS = 3
_KIND_NAMES = {"run": "command", "prompt": "agent", "approval": "approval"}


def read_defaults(folder: Path) -> Defaults:
    """One file, as it was written. `find_defaults` gives what counts in a directory."""
    path = folder / DEFAULTS_FILE
    return Source.from_file(path).validate(Defaults) if path.exists() else Defaults()


def read_plan(source: Source, may_be_empty: bool = False) -> Plan:
    if len(source.tasks) > limits.PLAN_TASKS:
        raise source.error(
            f"{len(source.tasks):,} tasks are over the limit of {limits.PLAN_TASKS:,}. Split it."
        )
    plan = source.validate(Plan)
    if not (plan.task or may_be_empty):
        raise source.error(
            "the plan has no tasks. Add a [[task]] with a key and a prompt, or a command to run."
        )
    return plan


def build_tasks(
    source: Source,
    plan: Plan,
    project: Project,
    place: Spec,
    from_parent: Spec | None = None,
    outside: Collection[str] = (),
) -> list[NewTask]:
    """The plan's tasks, each after its dependencies. `place` says where they run.

    Subtasks have options `from_parent`. An `after` may also name the keys of `outside`.
    """
    folder = project.spec().project
    inherited = plan.spec().under(folder).over(from_parent or Spec()).over(project.spec()).over(place)
    built = []
    for index in _in_order(source, plan.task, outside):
        task = plan.task[index]
        spec = task.spec().under(folder).over(inherited)
        kinds = [name for name in KINDS if getattr(spec, name) is not None]
        if len(kinds) > 1:
            raise source.error(f"it has both {kinds[0]!r} and {kinds[1]!r}. Keep one.", index, kinds[1])
        if not (kinds and getattr(spec, kinds[0]).strip()):
            raise source.error(
                'it has nothing to do. Give it prompt = "...", run = "..." or approval = "...".', index
            )
        if spec.isolation == "worktree" and not spec.repository:
            raise source.error('isolation "worktree" needs a git repository. Run the plan in one.', index)
        if spec.is_sandboxed and spec.isolation != "worktree":
            raise source.error('a sandbox needs a git repository, and isolation "worktree".', index)
        if spec.prompt and task.spec().tty:
            raise source.error(NO_TTY_FOR_AGENTS, index, "tty")
        layers = (task, plan, project)
        built.append(
            NewTask(
                key=task.key,
                title=task.title,
                kind=_KIND_NAMES[kinds[0]],
                priority=next((one.priority for one in layers if one.priority is not None), 0),
                max_attempts=next((one.max_attempts for one in layers if one.max_attempts), MAX_ATTEMPTS),
                depends_on=task.after,
                spec=replace(spec, tty=None) if spec.prompt else spec,
            )
        )
    return built


def _in_order(source: Source, tasks: list[PlanTask], outside: Collection[str]) -> list[int]:
    """Indexes in the order written, except that a task waits for its dependencies."""
    positions: dict[str, int] = {}
    for index, task in enumerate(tasks):
        if positions.setdefault(task.key, index) != index:
            raise source.error(
                f"duplicate key: task {positions[task.key] + 1} has it too. Rename one.", index, "key"
            )
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for index, task in enumerate(tasks):
        for key in task.after:
            if key not in positions and key not in outside:
                hint = did_you_mean(key, {*positions, *outside} - {task.key})
                if not (hint or source.path or source.task_list):
                    hint = " To follow a task of an earlier plan, give this plan the same `name`."
                raise source.error(f"'after' names the unknown task {key!r}.{hint}", index, "after")
        sorter.add(index, *(positions[key] for key in task.after if key in positions))
    try:
        return lowest_first(sorter)
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = " -> ".join(tasks[index].key for index in cycle[:50])
        raise source.error(f"dependency cycle: {path}. Remove one 'after'.", cycle[0], "after") from None
