"""Which agents a worker would run a task with, on which accounts, and at what price."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from orchestra import config
from orchestra.config import Settings
from orchestra.errors import OrchestraError, StoreUnavailable
from orchestra.home import Home
from orchestra.options import Agents, Spec, agent_names
from orchestra.queue import budget_scopes
from orchestra.queue.accounts import Account
from orchestra.queue.admission import Offer
from orchestra.queue.queue import Queue
from orchestra.queue.worker_registry import this_host
from orchestra.workers.agents.agent import Agent
from orchestra.workers.agents.billing import Billing
from orchestra.workers.agents.registry import CLAUDE_ACCOUNT, agent_named, preferred_agents
from orchestra.workers.worker.options import CommandOptions


def offer(home: Home, options: CommandOptions, spec_of_task: Callable[[], Spec], token: str | None) -> Offer:
    settings = config.load(home)
    names: Sequence[str] = ["unknown"]
    # The attempt meets the same error, and fails with it. Here it would halt the whole queue.
    with suppress(OrchestraError):
        spec = spec_of_task()
        env = {**os.environ, **(spec.env or {})}
        names = preferred_agents(spec.agent, settings, env)
        names = [name for name in names if not _exists(name, settings)] or names
        return _offer(names, settings, options, spec, env, token)
    return Offer([Account(this_host(), names[0])], settings.limits.max_agents, token)


def review_offer(
    settings: Settings, options: CommandOptions, spec: Spec, env: Mapping[str, str], token: str | None
) -> Offer:
    return _offer(reviewers(spec, settings, env), settings, options, spec, env, token)


def reviewers(spec: Spec, settings: Settings, env: Mapping[str, str]) -> tuple[str, ...]:
    if isinstance(spec.review, str):
        return (spec.review,)
    return preferred_agents(spec.agent, settings, env) if spec.review else ()


def model_of(name: str, spec: Spec, settings: Settings, env: Mapping[str, str]) -> str | None:
    """A task's `model` is its first agent's. Another maker's agent would not know the name."""
    own = spec.model if name == preferred_agents(spec.agent, settings, env)[0] else None
    return own or (settings.agents[name].model if name in settings.agents else None)


def check_agent(queue: Queue, options: CommandOptions, named: Agents, token: str | None) -> None:
    """Refuses a worker's agent that is unknown, or that a dollar budget over its queue could not limit."""
    settings, spec = config.load(queue.home), options.defaults
    names = dict.fromkeys([*agent_names(named), *reviewers(spec, settings, os.environ)])
    agents = [agent_named(name, settings) for name in names]
    with suppress(StoreUnavailable):  # Each run is checked again before it starts.
        for agent in agents if queue.database.read(budget_scopes.limit_dollars, queue.name, token) else ():
            model = model_of(agent.name, spec, settings, os.environ)
            account = _folders(options, agent, settings, os.environ)[0]
            Billing.of(agent, settings, model, os.environ, account).require_price()


def _exists(name: str, settings: Settings) -> bool:
    with suppress(OrchestraError):
        return bool(agent_named(name, settings))
    return False


def _offer(
    names: Sequence[str],
    settings: Settings,
    options: CommandOptions,
    spec: Spec,
    env: Mapping[str, str],
    token: str | None,
) -> Offer:
    agents, accounts, prices = [agent_named(name, settings) for name in names], [], {}
    if len(agents) > 1:  # One plan may serve machines that have different agents.
        agents = [one for one in agents if shutil.which(one.program, path=env.get("PATH"))] or agents[:1]
    for agent in agents:
        folders = _folders(options, agent, settings, env)
        accounts += [Account(this_host(), agent.name, folder) for folder in folders]
        if agent.name in settings.agents and settings.agents[agent.name].usd_per_run is not None:
            model = model_of(agent.name, spec, settings, env)
            prices[agent.name] = Billing.of(agent, settings, model, env, folders[0]).fixed_price
    return Offer(accounts, settings.limits.max_agents, token, prices)


def _folders(options: CommandOptions, agent: Agent, settings: Settings, env: Mapping[str, str]) -> list[str]:
    takes_flags = agent.name == options.agent if options.agent else agent.account_variable == CLAUDE_ACCOUNT
    entry = settings.agents.get(agent.name)
    given = (options.accounts if takes_flags else ()) or (entry.accounts if entry else ())
    paths = [str(options.cwd / os.path.expanduser(folder)) for folder in given]
    return paths or [env.get(agent.account_variable or "", "")]
