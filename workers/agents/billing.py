"""How the cost of an agent's runs becomes known, if it can."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestra.config.sections import AgentEntry
from orchestra.errors import InvalidInput
from orchestra.workers.agents.agent import Agent
from orchestra.workers.agents.prices import Prices


@dataclass(frozen=True)
class Billing:
    agent: str
    prices: Prices
    usd_per_run: float | None
    # It is known before a run that its requests cannot be priced: it tells of none, or of this model's.
    is_unpriced: bool
    model: str | None = None

    @classmethod
    def of(
        cls,
        agent: Agent,
        entries: Mapping[str, AgentEntry],
        model: str | None,
        env: Mapping[str, str],
        account: Path | None = None,
    ) -> "Billing":
        """`model` is the one that a task asks for. `account` is by default the first in the settings."""
        entry = entries.get(agent.name, AgentEntry())
        prices = Prices(entry.prices)
        if agent.events is None or agent.reports_cost:
            return cls(agent.name, prices, entry.usd_per_run, is_unpriced=agent.events is None)
        account = account or next((Path(one).expanduser() for one in entry.accounts), None)
        model = agent.exact_model(model or entry.model, env, account)
        return cls(agent.name, prices, entry.usd_per_run, bool(model and not prices.knows(model)), model)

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
