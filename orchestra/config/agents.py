"""Settings for coding agents and their accounts."""

from typing import Literal

from pydantic import Field

from orchestra.config.section import Section


class Price(Section):
    """In dollars for a million tokens."""

    input: float = Field(ge=0, le=10**6, description="For those that are not read from the cache.")
    output: float = Field(ge=0, le=10**6, description="For those that the model writes or thinks.")
    cached: float | None = Field(default=None, ge=0, le=10**6, description="By default as `input`.")


class AgentEntry(Section):
    accounts: tuple[str, ...] = Field(default=(), description="Its configuration folders, used in order.")
    model: str | None = Field(default=None, description="For tasks that name none.")
    command: tuple[str, ...] = Field(default=(), description="A template, for an agent with no adapter.")
    stream: Literal["claude", "codex", "gemini"] | None = Field(
        default=None, description="Whose events the command prints."
    )
    account_variable: str | None = Field(default=None, description="Where the command reads its account.")
    prices: dict[str, Price] = Field(default_factory=dict, description="By model, in place of list prices.")
    usd_per_run: float | None = Field(
        default=None, ge=0, le=10**9, description="What a run is charged if its cost cannot be known."
    )


class Limits(Section):
    max_agents: int | None = Field(default=None, ge=1, description="How many run at once on this machine.")
    subtask_depth: int = Field(default=2, ge=0, description="How many levels of tasks a task may add.")


class AgentSettings(Section):
    agent: str | None = Field(default=None, description="For tasks and repositories that name none.")
    agents: dict[str, AgentEntry] = Field(default_factory=dict)
    limits: Limits = Limits()
