"""What a run of an agent came to. A report without an error is still no evidence that the work is done."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum


class AgentErrorKind(StrEnum):
    FAILED = "agent-failed"
    USAGE_LIMIT = "usage-limit"
    NO_CREDIT = "no-credit"
    NO_LOGIN = "no-login"
    NO_NETWORK = "no-network"  # Or the service is overloaded.
    BUDGET = "budget"
    NO_PRICE = "no-price"  # It is under a budget in dollars, and its cost cannot be known.
    CRASH = "crash"  # It did not start properly, or ended without saying how it went.


@dataclass(frozen=True)
class AgentError:
    kind: AgentErrorKind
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
    error: AgentError | None = None
    # For a run that resumes this conversation, where no transcript tells what it has used.
    totals: str | None = None


_STATUS = r"(?:status|code|error)\W{1,4}"
# The first that matches counts: a usage limit's message may also offer credits for sale.
_SIGNS = (
    (
        AgentErrorKind.USAGE_LIMIT,
        r"usage limit|hit your .{0,30}limit|daily quota|(?:reset after|retry in) \d",
    ),
    (AgentErrorKind.NO_CREDIT, r"credit balance|out of credits|insufficient_quota|quota exceeded\. check"),
    (AgentErrorKind.NO_CREDIT, rf"{_STATUS}402\b"),
    (AgentErrorKind.USAGE_LIMIT, rf"{_STATUS}429\b|too many requests|rate.?limit|resource.{{1,12}}exhausted"),
    (AgentErrorKind.USAGE_LIMIT, r"exceeded your current quota"),
    (AgentErrorKind.NO_LOGIN, rf"{_STATUS}401\b|unauthori[sz]ed|unauthenticated|not logged in|api[ _-]?key"),
    (AgentErrorKind.NO_LOGIN, r"(?:log|sign) in again|missing environment variable|set an auth method"),
    (AgentErrorKind.NO_LOGIN, r"invalid auth method|invalid_grant|authorization is required"),
    (
        AgentErrorKind.NO_NETWORK,
        rf"{_STATUS}5\d\d\b|overloaded|at capacity|high demand|service.{{1,15}}unavailable",
    ),
    (
        AgentErrorKind.NO_NETWORK,
        r"waiting for network|fetch failed|error sending request|stream disconnected",
    ),
    (AgentErrorKind.NO_NETWORK, r"connection (?:error|failed|refused|reset)|request timed out"),
    (AgentErrorKind.NO_NETWORK, r"\bE(?:CONNRESET|CONNREFUSED|NOTFOUND|TIMEDOUT|AI_AGAIN)\b"),
)
_AT = re.compile(r"[Tt]ry again at (?:(\w{3} \d\d?)\w\w, (\d{4}) )?(\d\d?:\d\d [AP]M)")
_AFTER = re.compile(r"(?:reset after|retry in) (?:(\d{1,4})h)?(?:(\d{1,4})m(?!s))?(?:(\d{1,6})(?:\.\d+)?s)?")


def explain(message: str, otherwise: AgentErrorKind = AgentErrorKind.FAILED) -> AgentError:
    """Classify an agent's own error message. Never pass it what the agent's tools printed."""
    kind = next((kind for kind, sign in _SIGNS if re.search(sign, message, re.IGNORECASE)), otherwise)
    resets_at = reset_time(message, datetime.now()) if kind == AgentErrorKind.USAGE_LIMIT else None
    return AgentError(kind, message, resets_at)


def reset_time(message: str, now: datetime) -> float | None:
    """Agents give local times, and leave out today's date. Their rounding down is made up for."""
    if found := _AT.search(message):
        day = f"{found[1]} {found[2]}" if found[1] else f"{now:%b %d %Y}"
        try:
            return datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p").timestamp() + 60
        except (ValueError, OverflowError):
            return None
    if (found := _AFTER.search(message)) and any(found.groups()):
        hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return (now + timedelta(hours=hours, minutes=minutes, seconds=seconds + 1)).timestamp()
    return None
