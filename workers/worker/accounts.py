"""Which agent a worker would run a task with, on which accounts, and at what price."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from orchestra import config
from orchestra.errors import OrchestraError, StoreUnavailable
from orchestra.home import Home
from orchestra.options import Spec
from orchestra.queue import budget_scopes
from orchestra.queue.accounts import Account
from orchestra.queue.admission import Offer
from orchestra.queue.queue import Queue
from orchestra.queue.worker_registry import this_host
from orchestra.workers.agents.agent import Agent
from orchestra.workers.agents.billing import Billing
from orchestra.workers.agents.registry import CLAUDE_ACCOUNT, agent_named, default_agent
from orchestra.workers.worker.options import CommandOptions


def offer(home: Home, options: CommandOptions, spec_of_task: Callable[[], Spec], token: str | None) -> Offer:
    settings, name, folders, price = config.load(home), "unknown", [""], None
    # The attempt meets the same error, and fails with it. Here it would halt the whole queue.
    with suppress(OrchestraError):
        spec = spec_of_task()
        env = {**os.environ, **(spec.env or {})}
        name = spec.agent or default_agent(settings, env)
        folders = _folders(options, agent := agent_named(name, settings), settings, env)
        if name in settings.agents and settings.agents[name].usd_per_run is not None:
            price = Billing.of(agent, settings, spec.model, env, folders[0]).fixed_price
    return Offer(
        [Account(this_host(), name, one) for one in folders], settings.limits.max_agents, token, price
    )


def check_agent(queue: Queue, options: CommandOptions, name: str, token: str | None) -> None:
    """Refuses a worker's agent that is unknown, or that a dollar budget over its queue could not limit."""
    agent = agent_named(name, settings := config.load(queue.home))
    with suppress(StoreUnavailable):  # Each run is checked again before it starts.
        if queue.database.read(budget_scopes.limit_dollars, queue.name, token):
            account = _folders(options, agent, settings, os.environ)[0]
            Billing.of(agent, settings, options.defaults.model, os.environ, account).require_price()


def _folders(
    options: CommandOptions, agent: Agent, settings: config.Settings, env: Mapping[str, str]
) -> list[str]:
    takes_flags = agent.name == options.agent if options.agent else agent.account_variable == CLAUDE_ACCOUNT
    entry = settings.agents.get(agent.name)
    given = (options.accounts if takes_flags else ()) or (entry.accounts if entry else ())
    paths = [str(options.cwd / os.path.expanduser(folder)) for folder in given]
    return paths or [env.get(agent.account_variable or "", "")]
