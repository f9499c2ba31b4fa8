"""What a run's requests have used and cost, by the settings' prices or else those in `genai-prices`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from orchestra.workers.agents.report import Tokens

if TYPE_CHECKING:
    from orchestra.config.sections import Price

_MILLION = 1_000_000
# Claude Code's own figure replaces an estimate, so a model that is too new for the list is priced high.
_DEAREST_CLAUDE = "claude-opus-4-1"
# Below every model's long-context rate.
_USUAL_REQUEST = 100_000
# An agent repeats a request's usage only soon after it first reports it.
_MOST_REMEMBERED = 5000


class Prices:
    def __init__(self, own: Mapping[str, "Price"]) -> None:
        self._own = own

    def load(self) -> None:
        """Read the list now, so that the first request does not have to wait for that."""
        self.knows(_DEAREST_CLAUDE)

    def is_in_settings(self, model: str) -> bool:
        return model in self._own

    def knows(self, model: str) -> bool:
        return self.of_request(model, Tokens(1)) is not None

    def of_request(self, model: str, tokens: Tokens) -> float | None:
        """None if the model has no known price."""
        if price := self._own.get(model):
            cached = price.input if price.cached is None else price.cached
            usd = tokens.input * price.input + tokens.cached * cached + tokens.output * price.output
            return usd / _MILLION
        # Some agents put the provider first: `anthropic/claude-sonnet-4-5`.
        listed = _list_price(model.rpartition("/")[2], tokens) if model else None
        return _list_price(_DEAREST_CLAUDE, tokens) if listed is None and "claude" in model else listed

    def of_sum(self, model: str, tokens: Tokens) -> float | None:
        """For many requests of which only the sum is known. As one, they would get the long-context rate."""
        count = max(math.ceil(tokens.total / _USUAL_REQUEST), 1)
        each = Tokens(tokens.input // count, tokens.cached // count, tokens.output // count)
        usd = self.of_request(model, each)
        return None if usd is None else usd * count


def _list_price(model: str, tokens: Tokens) -> float | None:
    # It takes a quarter of a second to import.
    from genai_prices import Usage, calc_price

    written = min(tokens.cache_writes, tokens.input)
    usage = Usage(
        input_tokens=tokens.input + tokens.cached,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(tokens.hour_cache_writes, written),
        output_tokens=tokens.output,
    )
    try:
        return float(calc_price(usage, model).total_price)
    except (LookupError, ValueError):
        return None


@dataclass(frozen=True)
class _Request:
    tokens: Tokens
    usd: float = 0
    # The agent's own total includes it.
    is_final: bool = False


class Tally:
    """Without `prices` it counts only tokens, and the costs that the agent names. None is unknown."""

    def __init__(self, prices: Prices | None = None) -> None:
        self.prices = prices
        self.tokens: Tokens | None = None
        self.usd: float | None = None
        self.is_estimate = False
        # A model whose requests `usd` leaves out. It is empty if the agent did not name it.
        self.unpriced: str | None = None
        self.requests = 0
        # The requests of a resumed conversation that an earlier run has paid for.
        self.earlier: set[str] = set()
        self._recent: dict[str, _Request] = {}

    def note(self, request_id: str, model: str, tokens: Tokens, usd: float | None = None) -> None:
        """A request may be noted again, as more of its tokens become known."""
        before = self._recent.get(request_id)
        if request_id in self.earlier:
            return
        if before and (before.is_final or not tokens.beyond(before.tokens).total):
            return
        self.requests += before is None
        before = before or _Request(Tokens())
        more = tokens.beyond(before.tokens)
        self.tokens, tokens = (self.tokens or Tokens()) + more, before.tokens + more
        if usd is not None:
            self.usd = (self.usd or 0) + usd - before.usd
        elif self.prices and tokens.total:
            usd = self.prices.of_request(model, tokens)
            self._add_estimate(model, None if usd is None else usd - before.usd)
        self._recent[request_id] = _Request(tokens, before.usd if usd is None else usd)
        if len(self._recent) > _MOST_REMEMBERED:
            del self._recent[next(iter(self._recent))]

    def correct(self, tokens: Tokens, usd: float) -> None:
        """The agent's own figures take the place of all that was noted so far."""
        self.tokens, self.usd, self.is_estimate, self.unpriced = tokens, usd, False, None
        self._recent = dict.fromkeys(self._recent, _Request(Tokens(), is_final=True))

    def replace(self, model: str, tokens: Tokens | None, usd: float | None) -> None:
        """For an agent that gives only its totals so far."""
        self.requests += tokens != self.tokens
        self.tokens, self.usd, self.is_estimate, self.unpriced = tokens, usd, False, None
        if self.prices and tokens and (usd is None or self.prices.is_in_settings(model)):
            self.usd = None
            self._add_estimate(model, self.prices.of_sum(model, tokens))

    def complete(self, model: str, total: Tokens) -> None:
        """Add what the agent's total of tokens has beyond the requests that were seen."""
        rest = total.beyond(self.tokens or Tokens())
        self.tokens = (self.tokens or Tokens()) + rest
        if self.prices and rest.total:
            self._add_estimate(model, self.prices.of_sum(model, rest))

    def _add_estimate(self, model: str, usd: float | None) -> None:
        if usd is None:
            self.unpriced = model
        else:
            self.usd, self.is_estimate = (self.usd or 0) + usd, True


class EarlierTally(Tally):
    """For reading a conversation before it is resumed. It forgets no request."""

    def __init__(self) -> None:
        super().__init__()
        self.noted: set[str] = set()

    def note(self, request_id: str, model: str, tokens: Tokens, usd: float | None = None) -> None:
        super().note(request_id, model, tokens, usd)
        self.noted.add(request_id)
