"""What a run of an agent came to. A report without trouble is still no evidence that the work is done."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum


class TroubleKind(StrEnum):
    FAILED = "agent-failed"
    USAGE_LIMIT = "usage-limit"
    NO_CREDIT = "no-credit"
    NO_LOGIN = "no-login"
    NO_NETWORK = "no-network"  # Or the service is overloaded.
    BUDGET = "budget"
    NO_PRICE = "no-price"  # It is under a budget in dollars, and its cost cannot be known.
    CRASH = "crash"  # It did not start properly, or ended without saying how it went.


@dataclass(frozen=True)
class Trouble:
    kind: TroubleKind
    message: str
    resets_at: float | None = None  # When a usage limit ends, in seconds since 1970, if the agent said.


@dataclass(frozen=True)
class Tokens:
    input: int = 0  # Without those read from the cache.
    cached: int = 0
    output: int = 0
    # These only change the price: the part of `input` that went into the cache, and of that for an hour.
    cache_writes: int = field(default=0, compare=False)
    hour_cache_writes: int = field(default=0, compare=False)

    @property
    def total(self) -> int:
        return self.input + self.cached + self.output

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(*(ours + theirs for ours, theirs in self._beside(other)))

    def beyond(self, other: "Tokens") -> "Tokens":
        """Of each kind, how many more these are."""
        return Tokens(*(max(ours - theirs, 0) for ours, theirs in self._beside(other)))

    def _beside(self, other: "Tokens") -> Iterator[tuple[int, int]]:
        return zip(vars(self).values(), vars(other).values(), strict=True)


@dataclass(frozen=True)
class Report:
    """None means unknown. The tokens of a run that was cut short are only those seen until then."""

    conversation_id: str | None = None
    model: str | None = None
    tokens: Tokens | None = None
    cost_usd: float | None = None
    final_message: str = ""
    denied: tuple[str, ...] = ()
    trouble: Trouble | None = None
