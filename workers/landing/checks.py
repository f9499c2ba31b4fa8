"""The setups and checks that a combination must pass: those of its tasks, each one once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.queue.task import Task
from orchestra.workers.runner.task_files import write_inputs
from orchestra.workers.scratch import Trial

_ABOUT_ITS_TASK = re.compile(r"(ORCHESTRA|HP)_(TASK|PAYLOAD)_")


@dataclass(frozen=True)
class Check:
    # The last task that has it, whose variables it is given.
    task: Task
    spec: Spec


def checks_of(tasks: Sequence[Task], defaults: Spec, instead: str | None) -> list[Check]:
    """They come from the database and the user's checkout, so the code that lands cannot choose them.

    Each runs all the tasks' code, so each has as much isolation as any of the tasks had.
    """
    for task in tasks:
        defaults = confinement.of(task).over(defaults)
    found = {}
    for task in tasks:
        spec = (task.spec or Spec()).over(defaults)
        # A check may have been its worker's, and not its own.
        passed = task.history[-1].passed_check if task.history else None
        spec = replace(spec, check=instead or passed or spec.check)
        if spec.check:
            found[_identity(spec.check, task, spec)] = Check(task, spec)
    return list(found.values())


def run_checks(trial: Trial, checks: Sequence[Check]) -> None:
    trial.tree.copy(list(dict.fromkeys(glob for check in checks for glob in check.spec.copy or ())))
    for check in {_identity(one.spec.setup or "", one.task, one.spec): one for one in checks}.values():
        trial.run("setup", check.spec, write_inputs(check.task, [], trial.tree.folder))
    trial.tree.begin_work()
    for check in checks:
        trial.run("check", check.spec, write_inputs(check.task, [], trial.tree.folder))


def _identity(line: str, task: Task, spec: Spec) -> tuple[object, ...]:
    return line, spec.cwd, frozenset((spec.env or {}).items()), _ABOUT_ITS_TASK.search(line) and task.id
