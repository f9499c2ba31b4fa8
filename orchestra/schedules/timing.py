"""When a schedule ticks. Moments are milliseconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from orchestra.errors import InvalidInput, did_you_mean

SHORTEST_INTERVAL_MS = 1000
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = "Write five fields (minute, hour, day, month, weekday), such as '0 3 * * mon-fri', or @daily."


@dataclass(frozen=True, slots=True)
class Timing:
    """A cron expression in a time zone, or an interval."""

    cron: str | None = None
    zone: str | None = None
    every_ms: int | None = None

    def following(self, due: int, now: int) -> int:
        """The first tick after `now`, given that one fell at `due`. Those between the two are passed over."""
        if self.every_ms:
            return now + self.every_ms - (now - due) % self.every_ms
        cron = self.cron or ""
        start = datetime.fromtimestamp(now // 1000, _zone(self.zone or "UTC"))
        try:
            for moment in CronSim(_NICKNAMES.get(cron.lower(), cron), start):
                # In an hour that comes twice, the next time on the wall may lie in the past.
                if (at := round(moment.timestamp() * 1000)) > now:
                    return at
        except CronSimError as error:
            raise InvalidInput(f"{error} in the cron expression {cron!r}. {_FORM}") from None
        raise InvalidInput(f"The cron expression {cron!r} names a day that never comes.")


def choose_timing(cron: str | None, zone: str | None, every_ms: int | None, env: Mapping[str, str]) -> Timing:
    """Without a zone, cron means the local time of whoever has the environment `env`."""
    if (cron is None) == (every_ms is None):
        raise InvalidInput("A schedule needs either a cron expression or an interval.")
    if cron is not None:
        cron = " ".join(cron.split())
        # Programs disagree on what a sixth field is.
        if cron.count(" ") != 4 and cron.lower() not in _NICKNAMES:
            raise InvalidInput(f"{cron!r} is not a cron expression. {_FORM}")
        return Timing(cron, _zone(zone or _local_zone(env)).key)
    if zone:
        raise InvalidInput("An interval has no time zone. Leave it out, or use cron for a time of day.")
    if (every_ms or 0) < SHORTEST_INTERVAL_MS:
        raise InvalidInput("The interval must be at least one second.")
    return Timing(every_ms=every_ms)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = did_you_mean(name.title(), available_timezones()) or " Give one like Europe/Paris or UTC."
        raise InvalidInput(f"There is no time zone {name!r}.{hint}") from None


def _local_zone(env: Mapping[str, str]) -> str:
    name = env.get("TZ", "").removeprefix(":") or "/etc/localtime"
    if not name.startswith("/"):
        return name
    if not Path(name).exists():
        return "UTC"
    _, is_named, zone = str(Path(name).resolve()).partition("/zoneinfo")
    if not is_named:
        raise InvalidInput("This machine's time zone has no name. Give one, such as --tz Europe/Paris.")
    return zone.partition("/")[2]
