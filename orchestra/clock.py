"""Time. Python speaks seconds; the database and JSON speak milliseconds."""

import math
import re
from collections.abc import Callable

from orchestra.errors import InvalidInput

# Gives seconds since the epoch, like time.time.
Clock = Callable[[], float]

MAX_SECONDS = 100 * 365 * 86400
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) *(ms|s|m|h|d)"


def parse_duration(value: str | float) -> float:
    """Seconds, from a number or from text such as `90s`, `5m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(rf"(?:{_PART} *)+", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    else:
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
    if not 0 <= seconds <= MAX_SECONDS:
        raise InvalidInput(f"{value!r} is not a duration. Write seconds, or a form like 90s, 5m or 2h.")
    return seconds


def format_duration(seconds: float) -> str:
    whole = round(seconds)
    if seconds < 10:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    if whole < 60:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    return f"{whole // 3600}h{whole % 3600 // 60:02}m"


def to_ms(name: str, seconds: float, *, positive: bool = False) -> int:
    """A caller's duration in milliseconds, or an error that calls it by `name`."""
    if not isinstance(seconds, int | float) or not 0 <= seconds <= MAX_SECONDS or (positive and not seconds):
        least = "above 0" if positive else "from 0"
        raise InvalidInput(f"{name} must be a number of seconds, {least} up to 100 years, not {seconds!r}.")
    return max(round(seconds * 1000), int(positive))
