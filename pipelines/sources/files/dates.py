"""What the names of a log's folders say of the time that it covers. Times are milliseconds since 1970."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from recprep.pipelines.sources.base import InputFile
from recprep.schemas.errors import ConfigError
from recprep.schemas.inputs import Period, Table
from recprep.schemas.joins import EVENT_TIMES
from recprep.schemas.times import Clock, zone

DATE = re.compile(
    r"(?<![0-9a-f])(?P<year>20\d\d)(?P<mark>[-/_]?)(?:month=)?(?P<month>0[1-9]|1[0-2])(?P=mark)(?:day=)?"
    r"(?P<day>0[1-9]|[12]\d|3[01])(?:(?:/(?:h|hr|hour)=|[/T])(?P<hour>[01]\d|2[0-3])(?=/))?(?![0-9a-f])"
)
_HOUR_FOLDER = re.compile(r"/(?:(?:h|hh|hr|hour)=(\d\d?)|(\d\d))/")
_DAY, _HOUR = timedelta(1), timedelta(hours=1)

Gap = tuple[int, int]
"""A stretch of time, without its end, of which a log says nothing. All before a log's start is one."""


@dataclass(frozen=True)
class NamedDates:
    end: int | None = None
    """That of the window, or else of the last dated folder."""
    gaps: Sequence[Gap] = ()
    is_window: bool = False
    """Otherwise the folders are only taken for days, and a date may as well be that of an export."""
    days: float | None = None
    """How many have data."""
    missing: Sequence[str] = ()
    """The window's folders that have none."""
    last_hour_end: int | None = None
    """Where the window's last day lies in folders of hours, the end of the last of those."""


def window_folders(period: Period, timezone: str) -> dict[str, datetime]:
    """Each with its start. An hour that daylight saving skips has no folder."""
    starts = [period.start + step * period.step for step in range((period.end - period.start) // period.step)]
    if not period.step.days:
        local = zone(period.timezone or timezone)
        starts = [at for at in starts if at.replace(tzinfo=local).astimezone(UTC).astimezone(local).hour == at.hour]
    folders = {start.strftime(period.path_format): start for start in starts}
    if len(folders) < len(starts):
        example = "dt=%Y-%m-%d" if period.step.days else "dt=%Y-%m-%d/hour=%H"
        raise ConfigError(
            f"path_format: {period.path_format!r} gives several parts of the window the same folder. "
            f"Write the year, month, day and hour as %Y, %m, %d and %H, as in {example!r}."
        )
    return folders


def named_dates(table: Table, timezone: str, files: Sequence[InputFile], missing: Collection[str] = ()) -> NamedDates:
    """`timezone` is that of the field which says when a row happened."""
    if not (period := table.period):
        return _of_dated_folders(Clock(timezone=timezone), files)
    clock, folders = Clock(timezone=period.timezone or timezone), window_folders(period, timezone)
    gaps = [(EVENT_TIMES[0], clock.instant(period.start))]
    gaps += [(clock.instant(folders[name]), clock.instant(folders[name] + period.step)) for name in missing]
    hours = _hours_below(period, files) if period.step.days else []
    return NamedDates(
        end=clock.instant(period.end),
        gaps=gaps,
        is_window=True,
        days=(len(folders) - len(missing)) * period.step / _DAY,
        missing=list(missing),
        last_hour_end=clock.instant(period.end - _DAY + (max(hours) + 1) * _HOUR) if hours else None,
    )


def gaps_between(days: Iterable[datetime], clock: Clock) -> list[Gap]:
    """Those of a log that has just these days."""
    ordered = sorted(set(days))
    between = ((first + _DAY, second) for first, second in pairwise(ordered) if second - first > _DAY)
    return [(EVENT_TIMES[0], clock.instant(ordered[0])), *((clock.instant(a), clock.instant(b)) for a, b in between)]


def _hours_below(period: Period, files: Sequence[InputFile]) -> list[int]:
    """Empty unless each file of the last day lies in an hour's folder."""
    folder = (period.end - period.step).strftime(period.path_format)
    found = [_HOUR_FOLDER.match(file.key, len(folder)) for file in files if file.key.startswith(f"{folder}/")]
    hours = [int(match[1] or match[2]) for match in found if match]
    return hours if len(hours) == len(found) and max(hours, default=0) < 24 else []


def _of_dated_folders(clock: Clock, files: Sequence[InputFile]) -> NamedDates:
    days, ends = [], []
    for folder in {file.path.rpartition("/")[0] for file in files}:
        for date in list(DATE.finditer(f"{folder}/"))[-1:]:
            with suppress(ValueError):  # Such as 30 February.
                days.append(day := datetime(int(date["year"]), int(date["month"]), int(date["day"])))
                ends.append(day + ((int(date["hour"]) + 1) * _HOUR if date["hour"] else _DAY))
    if not days:
        return NamedDates()
    return NamedDates(clock.instant(max(ends)), gaps_between(days, clock), days=len(set(days)))
