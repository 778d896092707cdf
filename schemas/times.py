"""Dates, times and durations in a config, and how a field of times is logged."""

import contextlib
import math
import re
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

Unit = Literal["s", "ms", "us", "ns"]
PER_SECOND: dict[Unit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
NEVER = 2**63 - 1
"""The largest int64 stands for "never" in every unit."""
RECENT_SECONDS = 5 * 10**8, 10**10
"""From 1985 to 2286. No two units share a number in these years, so a number among them shows its unit."""
LAST_SECOND = 253_402_387_200
"""A day after the year 9999, so that its end is a time in every zone."""
SAMPLE_TIME = datetime(2013, 11, 24, 17, 46, 58, tzinfo=UTC)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECONDS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


def parse_time(value: Any) -> Any:
    """ISO 8601, or `2023/01/31/05`. Other orders of day and month are ambiguous, and refused."""
    if not isinstance(value, str | int):
        return value
    parts = str(value).split("/")
    try:
        if len(parts) in (3, 4) and len(parts[0]) == 4:
            return datetime(*map(int, parts))  # type: ignore[arg-type]
        return datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date; write it year first, as 2024-01-31 or 2024-01-31T05") from None


def parse_duration(value: Any) -> int:
    """
    >>> parse_duration("90s"), parse_duration("1.5h"), duration_text(5_400_000)
    (90000, 5400000, '90m')
    """
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,15})?) ?(ms|[smhdw])", "0s" if str(value) == "0" else str(value))
    if not match:
        raise ValueError(f"{value!r} is not a duration; write a number and its unit, as 90s, 30m, 1h or 7d")
    milliseconds = Decimal(match[1]) * _MILLISECONDS[match[2]]
    if milliseconds > LAST_SECOND * 1000 or milliseconds % 1:
        raise ValueError(f"the duration {value!r} must be whole milliseconds, and at most 8,000 years")
    return int(milliseconds)


def duration_text(milliseconds: int) -> str:
    unit = next(unit for unit, size in _MILLISECONDS.items() if unit != "w" and milliseconds % size == 0)
    return f"{milliseconds // _MILLISECONDS[unit]}{unit}"


def zone(name: str) -> tzinfo:
    try:
        if re.fullmatch(r"[+-]\d\d:\d\d", name):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write one like Europe/Paris, UTC or '+05:30'") from None


def _whole_format(pattern: str) -> str:
    """Refuses one that skips a part, as `%M` for the month or `%I` without `%p` does: it would misread in silence."""
    with contextlib.suppress(ValueError, re.error):
        parts, wanted = datetime.strptime(SAMPLE_TIME.strftime(pattern), pattern).timetuple(), SAMPLE_TIME.timetuple()
        if any(parts[:6] == wanted[:known] + (1, 1, 1, 0, 0, 0)[known:] for known in range(1, 7)):
            return pattern
    raise ValueError(
        f"{pattern!r} is not a strptime format that gives every part from the year down, like '%d/%m/%Y %H:%M'"
    )


Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(duration_text)]
"""Milliseconds, written as `90s`, `30m`, `1h` or `7d`."""
Timezone = Annotated[str, AfterValidator(lambda name: zone(name) and name)]
Strptime = Annotated[str, AfterValidator(_whole_format)]


def milliseconds(integers: Any, unit: Unit) -> Any:
    """Rounded down, for an integer or an array of them."""
    ticks = PER_SECOND[unit]
    return integers * 1000 if ticks == 1 else integers // (ticks // 1000)


def is_recent(numbers: Any, unit: Unit) -> Any:
    """For a number or an array of them."""
    return (numbers >= RECENT_SECONDS[0] * PER_SECOND[unit]) & (numbers < RECENT_SECONDS[1] * PER_SECOND[unit])


def is_compact_date(numbers: Any) -> Any:
    """Whether a number, or each of an array, reads like 20240131."""
    month, day = numbers // 100 % 100, numbers % 100
    return (numbers > 1970_00_00) & (numbers < 2100_00_00) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)


@dataclass(frozen=True)
class Clock:
    """What the numbers and texts of a `TIME` field mean."""

    unit: Unit = "ms"
    format: str | None = None
    timezone: str = "UTC"
    unit_stated: bool = True

    def parse(self, text: str) -> int:
        """A config literal as milliseconds: text in the format, a number in the unit, or a date.

        >>> Clock("s").parse("1.5"), Clock(timezone="Europe/Paris").parse("1970-01-02")
        (1500, 82800000)
        """
        if self.format:
            with contextlib.suppress(ValueError):
                return self.instant(datetime.strptime(text, self.format))
        if not re.fullmatch(r"-?\d{1,30}(\.\d*)?([eE][+-]?\d\d?)?", text):
            return self.instant(parse_time(text))
        if (number := Decimal(text)) == NEVER:
            return NEVER
        elsewhere = any(is_recent(number, unit) for unit in PER_SECOND if PER_SECOND[unit] < PER_SECOND[self.unit])
        unformatted = self.format and number > 0 and not is_recent(number, self.unit)
        if abs(number) > LAST_SECOND * PER_SECOND[self.unit] or elsewhere or unformatted or is_compact_date(number):
            raise ValueError(f"{text} is not a time in the field's unit, {self.unit}; write a date, as 2024-01-31T05")
        return math.floor(number * 1000 / PER_SECOND[self.unit])

    def instant(self, time: datetime) -> int:
        """Milliseconds since 1970, for a time that is in this zone unless it names one."""
        return (time.replace(tzinfo=time.tzinfo or zone(self.timezone)) - _EPOCH) // timedelta(milliseconds=1)
