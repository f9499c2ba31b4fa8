"""Which tasks an agent runs, which agent that is, and on which accounts."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from orchestra.errors import OrchestraError, StoreUnavailable
from orchestra.home import Home
from orchestra.options import Spec
from orchestra.org import confinement
from orchestra.plan.project import wanted_in
from orchestra.queue import budget_scopes
from orchestra.queue.accounts import Account
from orchestra.queue.admission import Offer
from orchestra.queue.task import Task
from orchestra.queue.worker_registry import this_host
from orchestra.store.database import Database
from orchestra.workers.process.daemon import python_module
from orchestra.workers.worker.options import CommandOptions, worktree_defaults

# A worker that runs no agent never pays for importing these.
if TYPE_CHECKING:
    from orchestra.config import Settings
    from orchestra.workers.agents.agent import Agent
    from orchestra.workers.agents.billing import Billing

STAND_IN = "stand-in"
CLAUDE_ACCOUNT = "CLAUDE_CONFIG_DIR"
_STAND_IN_FLAGS = (
    "--print",
    "--mcp-config={mcp_config}",
    "--max-budget-usd={dollars}",
    "--model={model}",
    "--resume={conversation}",
)


def agent_named(name: str, settings: "Settings") -> "Agent":
    """One with an adapter, one with a command in the settings, or the stand-in."""
    from orchestra.workers.agents.registry import find_agent
    from orchestra.workers.agents.template import Template

    stand_in = [*python_module("orchestra.testing.agent"), *_STAND_IN_FLAGS]
    templates = {STAND_IN: Template(stand_in, "claude", CLAUDE_ACCOUNT)}
    for own, entry in settings.agents.items():
        if entry.command:
            templates[own] = Template(entry.command, entry.stream, entry.account_variable)
    return find_agent(name, templates)


def default_agent(settings: "Settings", env: Mapping[str, str]) -> str:
    """The settings' agent, or the first on PATH. With none there, the attempt says what to install."""
    from orchestra.workers.agents.registry import KNOWN

    found = (name for name, agent in KNOWN.items() if shutil.which(agent.program, path=env.get("PATH", "")))
    return settings.agent or next(found, next(iter(KNOWN)))


def billing_of(
    agent: "Agent", settings: "Settings", model: str | None, env: Mapping[str, str], account: str = ""
) -> "Billing":
    from orchestra.workers.agents.billing import Billing

    return Billing.of(agent, settings.agents, model, env, Path(account) if account else None)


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
    """One worker's choices."""

    def __init__(self, home: Home, options: CommandOptions, worker_token: str | None) -> None:
        self._home = home
        self._options = options
        self._worker_token = worker_token
        self._repositories: dict[tuple[Path, str | None], Spec] = {}
        self._sandbox_wanted_in = cache(wanted_in)
        if options.agent:
            agent_named(options.agent, self._settings())

    @property
    def takes_payloads(self) -> bool:
        return self._options.agent is not None

    def is_for_agent(self, task: Task) -> bool:
        spec = task.spec
        return bool(spec and spec.prompt) or (self.takes_payloads and not (spec and spec.run))

    def spec(self, task: Task) -> Spec:
        """The task's own, over the worker's, over the repository's."""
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
        settings, name, folders, price = self._settings(), "", [""], None
        try:
            spec = self.spec(task)
            env = {**os.environ, **(spec.env or {})}
            name = spec.agent or default_agent(settings, env)
            folders = self._folders(agent := agent_named(name, settings), settings, env)
            if name in settings.agents and settings.agents[name].usd_per_run is not None:
                price = billing_of(agent, settings, spec.model, env, folders[0]).fixed_price
        except OrchestraError:
            # The attempt meets this error again, and fails with it. Here it would halt the whole queue.
            name = name or "unknown"
        accounts = [Account(this_host(), name, folder) for folder in folders]
        return Offer(accounts, settings.limits.max_agents, self._worker_token, price)

    def require_price(self, database: Database, queue: str) -> None:
        """Refuses a worker's own agent that a budget in dollars over its whole queue could not limit."""
        if not self._options.agent:
            return
        try:
            is_limited = database.read(budget_scopes.limit_dollars, queue, self._worker_token)
        except StoreUnavailable:
            return  # Each run is checked again before it starts.
        if is_limited:
            settings = self._settings()
            agent = agent_named(self._options.agent, settings)
            account = self._folders(agent, settings, os.environ)[0]
            billing_of(agent, settings, self._options.defaults.model, os.environ, account).require_price()

    def _folders(self, agent: "Agent", settings: "Settings", env: Mapping[str, str]) -> list[str]:
        own = self._options.agent
        takes_flags = agent.name == own if own else agent.account_variable == CLAUDE_ACCOUNT
        entry = settings.agents.get(agent.name)
        given = (self._options.accounts if takes_flags else ()) or (entry.accounts if entry else ())
        paths = [str(self._options.cwd / os.path.expanduser(folder)) for folder in given]
        return paths or [env.get(agent.account_variable or "", "")]

    def _of_repository(self, directory: Path, base: str | None) -> Spec:
        from orchestra.workers.git import Repository

        if (directory, base) not in self._repositories:
            is_in_one = directory.is_dir() and Repository.find(directory)
            found = worktree_defaults(directory, base, self._options.remote) if is_in_one else Spec()
            self._repositories[directory, base] = found
        return self._repositories[directory, base]

    def _settings(self) -> "Settings":
        from orchestra import config

        return config.load(self._home)
