"""Settings for coding agents, their accounts and their budgets."""

from orchestra.config.section import Section


class AgentSettings(Section):
    pass
