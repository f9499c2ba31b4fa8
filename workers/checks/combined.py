"""The checks that a combination of tasks must pass: those of its tasks, each one once."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from orchestra.home import Home
from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.plan.project import find_defaults
from orchestra.queue.task import Task
from orchestra.workers.checks import recorded
from orchestra.workers.checks.checker import failure_in
from orchestra.workers.checks.clean import clean_checkout
from orchestra.workers.checks.runner import StepFailed
from orchestra.workers.checks.task_env import names_its_task, write_inputs
from orchestra.workers.git import Repository
from orchestra.workers.git.run_folder import RunFolder
from orchestra.workers.process.supervisor.streams import Sink

log = logging.getLogger("orchestra.checks")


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

    def inputs(self, folder: RunFolder) -> dict[str, str]:
        return write_inputs(self.task, [], folder.path)

    def _task_named_in(self, line: str) -> str | None:
        return self.task.id if names_its_task(line) else None


def checks_of(home: Home, tasks: Sequence[Task], root: Path, instead: str | None = None) -> list[Check]:
    """They come from the database and the user's checkout, so the code that lands cannot choose them.

    A task that had none gets that of its project's `orchestra.toml` under `root`.
    Each runs all the tasks' code, so each has as much isolation as any of the tasks had.
    """
    strictest = Spec()
    for task in tasks:
        strictest = confinement.of(task).over(strictest)
    hidden = any(task.spec and task.spec.hide_github_token for task in tasks) or None
    defaults_of = cache(lambda project: find_defaults(root / (project or ""), root).spec())
    found: dict[tuple[object, ...], Check] = {}
    for task in tasks:
        spec = recorded.options_of(home, task)
        if not (instead or spec.check):
            spec = spec.over(defaults_of(spec.project))
        spec = replace(spec.over(strictest), check=instead or spec.check, hide_github_token=hidden)
        if instead:
            spec = replace(spec, own_check=None)
        if spec.check:
            check = Check(task, spec)
            earlier = found.get(check.identity)
            # A task that repeats the shared check does not make it its own.
            if not (earlier and earlier.spec.own_check is None and spec.own_check):
                found[check.identity] = check
    return list(found.values())


def failures(
    home: Home,
    repository: Repository,
    commit: str,
    checks: Sequence[Check],
    env: Mapping[str, str],
    output: Sink,
) -> Iterator[tuple[Check, StepFailed]]:
    """Checks that share a checkout all run, and it is gone before their failures are given."""
    groups = defaultdict(list)
    for check in checks:
        groups[check.preparation].append(check)
    for group in groups.values():
        timeouts = [check.spec.timeout for check in group]
        spec = replace(group[-1].spec, timeout=None if None in timeouts else max(filter(None, timeouts)))
        found = []
        log.info("checking out %s", commit[:12])
        with clean_checkout(home, repository, commit, spec, env, output, group[-1].inputs) as runner:
            if spec.setup:
                log.info("setup: %s", spec.setup)
            if failed := failure_in(runner, [], is_set_up=False):
                found.append((group[-1], failed))
            for check in () if found else group:
                log.info("check: %s", check.line)
                runner.variables = {**runner.variables, **write_inputs(check.task, [], runner.folder)}
                if failed := failure_in(runner, [check.line]):
                    found.append((check, failed))
        yield from found
