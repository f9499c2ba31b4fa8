"""The options that a task runs with: its own, over its worker's, over its repository's."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from orchestra.home import Home
from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.plan.project import wanted_in
from orchestra.queue.admission import Offer
from orchestra.queue.task import Task
from orchestra.workers.worker.options import CommandOptions, worktree_defaults


def prompt_in(payload: str) -> str:
    """A payload is the prompt, unless it is a JSON object with one. Its other keys follow as data."""
    try:
        found = json.loads(payload)
    except (ValueError, RecursionError):
        return payload
    if not (isinstance(found, dict) and isinstance(found.get("prompt"), str)):
        return payload
    prompt: str = found.pop("prompt")
    return (
        f"{prompt}\n\nThe rest of its payload: {json.dumps(found, ensure_ascii=False)}" if found else prompt
    )


class TaskOptions:
    def __init__(self, home: Home, options: CommandOptions, worker_token: str | None) -> None:
        self._home = home
        self._options = options
        self.worker_token = worker_token
        self._repositories: dict[tuple[Path, str | None], Spec] = {}
        self._sandbox_wanted_in = cache(wanted_in)

    @property
    def takes_payloads(self) -> bool:
        return self._options.agent is not None

    def is_for_agent(self, task: Task) -> bool:
        spec = task.spec
        return bool(spec and spec.prompt) or (self.takes_payloads and not (spec and spec.run))

    def spec(self, task: Task) -> Spec:
        spec = self._asked(task).over(confinement.of(task))
        if spec.repository is None:  # A plan's tasks took the repository's word when they were submitted.
            spec = spec.over(self._sandbox_wanted_in(self._project(spec)))
        return replace(spec, isolation="worktree") if spec.is_sandboxed else spec

    def _asked(self, task: Task) -> Spec:
        own = task.spec or Spec()
        spec = own.over(self._options.plan_defaults if own.repository else self._options.defaults)
        if not self.is_for_agent(task):
            return spec
        if spec.prompt is None:
            return replace(spec, prompt=prompt_in(task.payload) or task.title).for_agent()
        if spec.repository is None and spec.isolation != "none":
            spec = spec.over(self._of_repository(self._project(spec), spec.base))
        return spec.for_agent()

    def _project(self, spec: Spec) -> Path:
        """Where the search for its orchestra.toml begins."""
        return Path(spec.directory, spec.project or "") if spec.directory else self._options.cwd

    def offer(self, task: Task) -> Offer | None:
        if not self.is_for_agent(task):
            return None
        # A worker that runs no agent never pays for importing this.
        from orchestra.workers.worker import accounts

        return accounts.offer(self._home, self._options, lambda: self.spec(task), self.worker_token)

    def _of_repository(self, directory: Path, base: str | None) -> Spec:
        from orchestra.workers.git import Repository

        if (directory, base) not in self._repositories:
            is_in_one = Repository.find_if_there(directory)
            found = worktree_defaults(directory, base, self._options.remote) if is_in_one else Spec()
            self._repositories[directory, base] = found
        return self._repositories[directory, base]
