"""The checks that a combination of tasks must pass: those of its tasks, each one once."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from orchestra.home import Home
from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.queue.task import Task
from orchestra.workers.checks import recorded
from orchestra.workers.checks.clean import clean_checkout, set_up
from orchestra.workers.git import Repository
from orchestra.workers.runner.folder import AttemptFolder
from orchestra.workers.runner.guardian.streams import Sink
from orchestra.workers.runner.task_files import write_inputs

log = logging.getLogger("orchestra.checks")
_ABOUT_ITS_TASK = re.compile(r"(ORCHESTRA|HP)_(TASK|PAYLOAD)_")


@dataclass(frozen=True)
class Check:
    # The last task that has it, whose variables it is given.
    task: Task
    spec: Spec

    @property
    def line(self) -> str:
        return self.spec.check or ""

    @property
    def preparation(self) -> tuple[object, ...]:
        """Checks for which this is equal can share a checkout."""
        spec, setup = self.spec, self.spec.setup or ""
        variables = sorted((spec.env or {}).items())
        return setup, spec.cwd, tuple(spec.copy or ()), *variables, self._task_named_in(setup)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.line, self._task_named_in(self.line), *self.preparation

    def inputs(self, folder: AttemptFolder) -> dict[str, str]:
        return write_inputs(self.task, [], folder.path)

    def _task_named_in(self, line: str) -> str | None:
        return self.task.id if _ABOUT_ITS_TASK.search(line) else None


def checks_of(home: Home, tasks: Sequence[Task], defaults: Spec, instead: str | None = None) -> list[Check]:
    """They come from the database and the user's checkout, so the code that lands cannot choose them.

    Each runs all the tasks' code, so each has as much isolation as any of the tasks had.
    """
    strictest = Spec()
    for task in tasks:
        strictest = confinement.of(task).over(strictest)
    hidden = any(task.spec and task.spec.hide_github_token for task in tasks) or None
    found = {}
    for task in tasks:
        spec = recorded.options_of(home, task)
        if not (instead or spec.check):
            spec = spec.over(defaults)
        spec = replace(spec.over(strictest), check=instead or spec.check, hide_github_token=hidden)
        if spec.check:
            check = Check(task, spec)
            found[check.identity] = check
    return list(found.values())


def run_checks(
    home: Home,
    repository: Repository,
    commit: str,
    checks: Sequence[Check],
    env: Mapping[str, str],
    output: Sink,
) -> None:
    """Raises StepFailed at the first that fails."""
    groups = defaultdict(list)
    for check in checks:
        groups[check.preparation].append(check)
    for group in groups.values():
        timeouts = [check.spec.timeout for check in group]
        spec = replace(group[-1].spec, timeout=None if None in timeouts else max(filter(None, timeouts)))
        with clean_checkout(home, repository, commit, spec, env, output, group[-1].inputs) as runner:
            if spec.setup:
                log.info("setup: %s", spec.setup)
            runner.copy()
            set_up(runner)
            for check in group:
                log.info("check: %s", check.line)
                runner.check(check.line, write_inputs(check.task, [], runner.folder))
