"""Checking a plan's agents at its submission, while someone is there to mend it."""

from collections.abc import Mapping

from orchestra.config import Settings
from orchestra.plan.merge import Draft
from orchestra.workers.runner.casting import agent_named, default_agent


def check_agents(draft: Draft, settings: Settings, env: Mapping[str, str]) -> list[str]:
    """Refuses an unknown agent, and warns of one that no budget in dollars can stop."""
    specs = [new.spec for new in draft.tasks if new.spec and new.spec.prompt]
    if not specs:
        return []
    usual = default_agent(settings, env)
    agents = [agent_named(name, settings) for name in sorted({spec.agent or usual for spec in specs})]
    limits_usd = (draft.budget.usd, draft.given_budget.usd, *(spec.budget_usd for spec in specs))
    if all(usd is None for usd in limits_usd):
        return []
    return [
        f"The agent {agent.name} reports no cost, so a budget in dollars leaves it out. Set budget_tokens."
        for agent in agents
        if not agent.reports_cost
    ]
