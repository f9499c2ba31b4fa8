"""How the cost of an agent's runs becomes known, if it can."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestra.config import Settings
from orchestra.config.sections import AgentEntry
from orchestra.errors import InvalidInput
from orchestra.workers.agents.agent import Agent
from orchestra.workers.agents.prices import Prices


@dataclass(frozen=True)
class Billing:
    agent: str
    prices: Prices
    usd_per_run: float | None
    # The same for all runs that can be expected to choose the same model.
    key: str
    # Known before the run: the agent reports no requests, or `model` has no price.
    is_unpriced: bool
    model: str | None = None
    # Its fixed price stands only until it reports a cost, or tokens that have a price.
    is_provisional: bool = False

    @classmethod
    def of(
        cls, agent: Agent, settings: Settings, model: str | None, env: Mapping[str, str], account: str = ""
    ) -> "Billing":
        """`model` is the one that a task asks for. `account` is by default the first in the settings."""
        entry = settings.agents.get(agent.name, AgentEntry())
        prices, asked = Prices(entry.prices), model or entry.model
        folder = Path(account) if account else next((Path(one).expanduser() for one in entry.accounts), None)
        model = None if agent.reports_cost else agent.exact_model(asked, env, folder)
        is_unpriced = agent.events is None or bool(model and not prices.knows(model))
        is_provisional = (
            bool(agent.events and agent.events.may_report_nothing) and entry.usd_per_run is not None
        )
        command = entry.command or entry.acp
        key = hashlib.sha256(ascii([agent.name, command, model or asked]).encode()).hexdigest()
        is_unpriced |= is_provisional
        return cls(
            agent.name, prices, entry.usd_per_run, f"unpriced:{key}", is_unpriced, model, is_provisional
        )

    @property
    def fixed_price(self) -> float | None:
        return self.usd_per_run if self.is_unpriced else None

    def require_price(self) -> None:
        """For an agent under a budget in dollars."""
        if self.is_unpriced and self.usd_per_run is None:
            raise InvalidInput(self.refusal())

    def refusal(self, model: str | None = None) -> str:
        model, key = model or self.model, f"agents.{self.agent}"
        why = f"its model {model} has no known price" if model else "it does not report one"
        also = f", or give the model's price in {key}.prices" if model else ""
        return (
            f"A budget in dollars cannot limit the agent {self.agent}, whose cost is unknown: {why}. "
            f"Say what a run costs with `orchestra config set {key}.usd_per_run AMOUNT`{also}."
        )
