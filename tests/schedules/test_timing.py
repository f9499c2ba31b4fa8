from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from orchestra import InvalidInput
from orchestra.schedules.timing import Timing, choose_timing


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def ticks(cron, zone, start, count):
    timing, at, found = choose_timing(cron, zone, None, {}), ms(start), []
    for _ in range(count):
        at = timing.following(at, at)
        found.append(datetime.fromtimestamp(at / 1000, ZoneInfo(zone)).strftime("%d %H:%M %Z"))
    return found


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        # The clocks go forward from 02:00 on 14 March 2027, and back from 02:00 on 7 November.
        ("30 2 * * *", "2027-03-13T00:00-05:00", ["13 02:30 EST", "14 03:00 EDT", "15 02:30 EDT"]),
        ("0,30 2,3 * * *", "2027-03-14T00:00-05:00", ["14 03:00 EDT", "14 03:30 EDT", "15 02:00 EDT"]),
        ("30 1 * * *", "2027-11-07T00:00-04:00", ["07 01:30 EDT", "08 01:30 EST"]),
        ("30 1 * * *", "2027-11-07T01:10-05:00", ["08 01:30 EST"]),
        ("30 * * * *", "2027-11-07T01:00-04:00", ["07 01:30 EDT", "07 01:30 EST", "07 02:30 EST"]),
        ("30 * * * *", "2027-03-14T01:00-05:00", ["14 01:30 EST", "14 03:30 EDT"]),
        ("@DAILY", "2027-01-01T12:00-05:00", ["02 00:00 EST"]),
        (" 0  9 * *\tmon-fri ", "2027-01-01T12:00-05:00", ["04 09:00 EST"]),
    ],
)
def test_cron_follows_the_wall_clock(cron, start, expected):
    assert ticks(cron, "America/New_York", start, len(expected)) == expected


def test_an_interval_does_not_drift():
    assert Timing(every_ms=60_000).following(1000, 1000) == 61_000
    assert Timing(every_ms=60_000).following(1000, 190_500) == 241_000


def test_the_zone_defaults_to_the_callers():
    assert choose_timing("@daily", None, None, {"TZ": ":Asia/Tokyo"}).zone == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("cron", "zone", "every", "words"),
    [
        (None, None, None, "either"),
        ("@daily", None, 5000, "either"),
        ("0 0 3 * * *", "UTC", None, "five fields"),
        ("61 * * * *", "UTC", None, "Bad minute"),
        ("0 0 31 2 *", "UTC", None, "Bad day-of-month"),
        ("0 0 */30 2 1#5", "UTC", None, "never comes"),
        ("@daily", "europe/pariss", None, "Did you mean 'Europe/Paris'"),
        ("@daily", "Europe", None, "no time zone"),
        ("@daily", "../x", None, "no time zone"),
        (None, "UTC", 5000, "no time zone"),
        (None, None, 0, "at least one second"),
    ],
)
def test_mistakes_are_named(cron, zone, every, words):
    with pytest.raises(InvalidInput, match=words):
        choose_timing(cron, zone, every, {}).following(0, 0)
