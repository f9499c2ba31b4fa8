"""Asking how a check goes on one commit or another, each time in a clean checkout."""

import hashlib
import json
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from orchestra.errors import TIMEOUT, Stopped
from orchestra.home import Home
from orchestra.options import Spec
from orchestra.queue import check_cache
from orchestra.queue.task import Task
from orchestra.store.database import Database
from orchestra.workers.checks.clean import OnStop, clean_checkout, set_up
from orchestra.workers.checks.keeping import keeps_environment
from orchestra.workers.checks.runner import CheckoutRunner, StepFailed
from orchestra.workers.checks.task_env import names_its_task, write_inputs
from orchestra.workers.git import Repository
from orchestra.workers.process.supervisor.streams import Sink

_PASSED = "passed"


def is_shared(spec: Spec) -> bool:
    """Whether its check is one that should pass without the task too."""
    return not (spec.own_check or names_its_task(spec.check))


def failure_in(runner: CheckoutRunner, lines: Sequence[str], is_set_up: bool = True) -> StepFailed | None:
    try:
        if not is_set_up:
            runner.copy()
            set_up(runner)
        elif lines:
            runner.setup_again_if_due()
        for line in lines:
            runner.check(line)
    except StepFailed as failed:
        if failed.ending.stopped not in (None, TIMEOUT):
            raise Stopped(failed.ending.stopped or "") from None
        return failed
    return None


def first_failing(commits: Sequence[str], fails: Callable[[str], object]) -> int:
    """Bisect. The last commit is known to fail."""
    return bisect_left(range(len(commits) - 1), True, key=lambda index: bool(fails(commits[index])))


@dataclass(frozen=True)
class Checker:
    home: Home
    repository: Repository
    task: Task
    spec: Spec
    # The checks, which all have to pass.
    lines: Sequence[str]
    env: Mapping[str, str]
    output: Sink
    parents: Sequence[Task] = ()
    variables: Mapping[str, str] | None = None
    on_stop: OnStop = lambda _: None
    # Where passes are remembered. A failure may be chance, so it never is.
    cache: Database | None = None

    def failure(self, commit: str, remembered: bool = True, is_fresh: bool = True) -> StepFailed | None:
        """Unless it `is_fresh`, the check may use the folders that were kept from an earlier setup."""
        if not self.lines or (remembered and self.has_passed(commit)):
            return None
        kind = "clean" if is_fresh or not keeps_environment(self.spec) else "separate"
        self.output(f"[orchestra] Checking {commit[:12]} in a {kind} checkout.\n".encode())
        with clean_checkout(
            *(self.home, self.repository, commit, self.spec, self.env, self.output),
            lambda folder: write_inputs(self.task, self.parents, folder.path, (), **(self.variables or {})),
            self.on_stop,
            self.task,
            is_fresh,
        ) as runner:
            failed = failure_in(runner, self.lines, is_set_up=False)
        if failed is None:
            self.note_pass(commit, is_fresh)
        return failed

    def has_passed(self, commit: str) -> bool:
        return bool(self.cache and self.cache.read(check_cache.recall, self.digest(commit)) == _PASSED)

    def note_pass(self, commit: str, is_fresh: bool) -> None:
        """A pass in a kept environment says nothing about a fresh one."""
        if self.cache and (is_fresh or not keeps_environment(self.spec)):
            self.cache.write(check_cache.remember, self.digest(commit), _PASSED)

    def digest(self, commit: str) -> str:
        """Of all that the result depends on. The worker's environment is taken to last for a goal."""
        spec, task = self.spec, self.task
        copied = sorted(path for glob in spec.copy or () for path in self.repository.root.glob(glob))
        key = [
            *(task.goal_id, self.repository.git.tree_id(commit), *self.lines, spec.setup, spec.cwd),
            *(sorted((spec.env or {}).items()), spec.is_sandboxed, spec.network),
            [(str(path), path.lstat().st_size, path.lstat().st_mtime_ns) for path in copied],
            any(map(names_its_task, (*self.lines, spec.setup))) and (task.id, task.claims),
        ]
        return hashlib.sha256(json.dumps(key).encode()).hexdigest()
