"""What an error message means. Only for an agent's own errors: never for what its tools print."""

import re
from datetime import datetime, timedelta

from orchestra.workers.agents.report import Trouble, TroubleKind

_STATUS = r"(?:status|code|error)\W{1,4}"
# The first that matches counts: a usage limit's message may also offer credits for sale.
_SIGNS = (
    (TroubleKind.USAGE_LIMIT, r"usage limit|hit your .{0,30}limit|daily quota|(?:reset after|retry in) \d"),
    (TroubleKind.NO_CREDIT, r"credit balance|out of credits|insufficient_quota|quota exceeded\. check"),
    (TroubleKind.NO_CREDIT, rf"{_STATUS}402\b"),
    (TroubleKind.USAGE_LIMIT, rf"{_STATUS}429\b|too many requests|rate.?limit|resource.{{1,12}}exhausted"),
    (TroubleKind.USAGE_LIMIT, r"exceeded your current quota"),
    (TroubleKind.NO_LOGIN, rf"{_STATUS}401\b|unauthori[sz]ed|unauthenticated|not logged in|api[ _-]?key"),
    (TroubleKind.NO_LOGIN, r"(?:log|sign) in again|missing environment variable|set an auth method"),
    (TroubleKind.NO_LOGIN, r"invalid auth method|invalid_grant|authorization is required"),
    (
        TroubleKind.NO_NETWORK,
        rf"{_STATUS}5\d\d\b|overloaded|at capacity|high demand|service.{{1,15}}unavailable",
    ),
    (TroubleKind.NO_NETWORK, r"waiting for network|fetch failed|error sending request|stream disconnected"),
    (TroubleKind.NO_NETWORK, r"connection (?:error|failed|refused|reset)|request timed out"),
    (TroubleKind.NO_NETWORK, r"\bE(?:CONNRESET|CONNREFUSED|NOTFOUND|TIMEDOUT|AI_AGAIN)\b"),
)
_AT = re.compile(r"[Tt]ry again at (?:(\w{3} \d\d?)\w\w, (\d{4}) )?(\d\d?:\d\d [AP]M)")
_AFTER = re.compile(r"(?:reset after|retry in) (?:(\d{1,4})h)?(?:(\d{1,4})m(?!s))?(?:(\d{1,6})(?:\.\d+)?s)?")


def explain(message: str, otherwise: TroubleKind = TroubleKind.FAILED) -> Trouble:
    kind = next((kind for kind, sign in _SIGNS if re.search(sign, message, re.IGNORECASE)), otherwise)
    resets_at = reset_time(message, datetime.now()) if kind == TroubleKind.USAGE_LIMIT else None
    return Trouble(kind, message, resets_at)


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
