"""What a request to a model costs, by the settings or else by the list prices in `genai-prices`."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from orchestra.workers.agents.report import Tokens

if TYPE_CHECKING:
    from orchestra.config.sections import Price

_MILLION = 1_000_000
# Claude Code's own figure replaces an estimate, so a model that is too new for the list is priced high.
_DEAREST_CLAUDE = "claude-opus-4-1"
# Below every model's long-context rate.
_USUAL_REQUEST = 100_000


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
        listed = _list_price(model, tokens) if model else None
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
