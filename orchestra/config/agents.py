"""Settings for coding agents and their accounts."""

from typing import Literal

from pydantic import Field

from orchestra.config.section import Section


class AgentEntry(Section):
    accounts: tuple[str, ...] = Field(default=(), description="Its configuration folders, used in order.")
    model: str | None = Field(default=None, description="For tasks that name none.")
    command: tuple[str, ...] = Field(default=(), description="A template, for an agent with no adapter.")
    stream: Literal["claude", "codex", "gemini"] | None = Field(
        default=None, description="Whose events the command prints."
    )
    account_variable: str | None = Field(default=None, description="Where the command reads its account.")


class Limits(Section):
    max_agents: int | None = Field(default=None, ge=1, description="How many run at once on this machine.")
    subtask_depth: int = Field(default=2, ge=0, description="How many levels of tasks a task may add.")


class AgentSettings(Section):
    agent: str | None = Field(default=None, description="For tasks and repositories that name none.")
    agents: dict[str, AgentEntry] = Field(default_factory=dict)
    limits: Limits = Limits()
