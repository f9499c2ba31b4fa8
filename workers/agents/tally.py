"""What one run has used so far, request by request."""

from dataclasses import dataclass

from orchestra.workers.agents.prices import Prices
from orchestra.workers.agents.report import Tokens

# A request is only told of again soon after the first time.
_MOST_REMEMBERED = 5000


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
        self._recent: dict[str, _Request] = {}

    def note(self, request_id: str, model: str, tokens: Tokens, usd: float | None = None) -> None:
        """A request may be noted again, as more of its tokens become known."""
        before = self._recent.get(request_id)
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
