"""The span of time that a log covers, worked out once from its folders, its filter, its events and the run before."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.files.dates import Gap, NamedDates
from recprep.pipelines.stages.join.results import HOUR, Sent, needs_sorting, sent
from recprep.pipelines.stages.phase import result_of
from recprep.pipelines.stages.state.index import LogState, earlier_state
from recprep.transforms.keyed.extent import first_after, last_time, stops_before
from recprep.transforms.keyed.records import EARLIEST
from recprep.transforms.plan.joins.logs import Log

_SHORTEST_DAY = 23 * HOUR
_SPILT = 0.1
"""A day without a folder has at most this share of another's events, which came late in the next folder."""
_ODD_CLOCKS = 0.01
_LONGEST_HABIT = 3


@dataclass(frozen=True)
class Coverage:
    end: int
    """How far the log has been read: to the end of its window, or else to its last event."""
    is_stated: bool
    """Whether a window gives the `end`."""
    complete: int
    """How far it has all its events. That is before the `end` if the window's last day is not all there."""
    gaps: Sequence[Gap]
    named_end: int | None
    """The end of its window or of its last dated folder."""
    habit: int = 0
    """How many more of the latest runs had events up to their named end than fell silent hours before it."""
    cut: Gap | None = None
    """The silence before the named end, in a log whose habit is to have none. It is among the `gaps`."""
    doubt: Gap | None = None
    """Such a silence in a log without a habit. It is a gap unless the next run ends in one too."""

    def covers(self, starts: np.ndarray, length: int) -> np.ndarray:
        """True for each window that meets no gap."""
        covered = np.ones(len(starts), bool)
        for start, stop in self.gaps:
            if len(starts) and stop > starts.min():
                covered &= (starts >= stop) | (starts <= start - length)
        return covered


def coverage(job: Job, log: Log) -> Coverage:
    """A log's coverage is known once its rows have been sent to their first sort."""
    return job.shared(f"coverage {log.number}", lambda: _coverage(job, log))


def earlier_log(job: Job, log: Log) -> LogState | None:
    return earlier_state(job).logs.get(log.name or "")


def first_event_after(job: Job, log: Log, time: int) -> int:
    """The time of a log's next event, or an earlier one where the log has too many later events to know."""
    earlier = earlier_log(job, log)
    return time + 1 if earlier and earlier.end > time + 1 else first_after(_first_sent(job, log).times, time)


def days_read(job: Job, name: str | None) -> float:
    """By a log's window, or else by the times of most of its rows, or else by its folders."""
    dates = job.dates.get(name, NamedDates())
    if not dates.is_window and (hours := _most_hours(job, name)):
        return max(round((hours[1] + 1 - hours[0]) / 24), 1)
    return 1 if dates.days is None else dates.days


def span_read(job: Job, name: str | None) -> tuple[int, int] | None:
    """By a log's window or dated folders, or else by the times of most of its rows."""
    dates = job.dates.get(name, NamedDates())
    if dates.end is not None:
        return dates.gaps[0][1], dates.end
    hours = _most_hours(job, name)
    return hours and (hours[0] * HOUR, hours[1] * HOUR)


def rows_by_hour(job: Job, log: Log) -> Counter[int]:
    return _first_sent(job, log).hours


def _most_hours(job: Job, name: str | None) -> tuple[int, int] | None:
    """The first and the last hour since 1970 of a log's rows, but for a few."""
    log = job.plan.logs.get(name)
    if not (log and log.time and (hours := rows_by_hour(job, log))):
        return None
    ordered = sorted(hours)
    shares = np.cumsum([hours[hour] for hour in ordered]) / hours.total()
    return ordered[int(shares.searchsorted(_ODD_CLOCKS))], ordered[int(shares.searchsorted(1 - _ODD_CLOCKS))]


def _first_sent(job: Job, log: Log) -> Sent:
    sorting = (number for number, some in enumerate(log.rounds) if any(needs_sorting(job, each) for each in some))
    return result_of(job, sent(log, next(sorting, len(log.rounds))))


def _coverage(job: Job, log: Log) -> Coverage:
    dates, earlier, seen = job.dates.get(log.name, NamedDates()), earlier_log(job, log), _first_sent(job, log)
    last = max(last_time(seen.times) if seen.times else EARLIEST, earlier.end if earlier else EARLIEST)
    gaps = [*log.picked.gaps, *(gap for gap in dates.gaps if dates.is_window or _is_empty(gap, dates, seen.hours))]
    if earlier:
        gaps = [*earlier.gaps, *filter(None, (_not_read_before(gap, earlier) for gap in gaps))]
    habit, silence = earlier.habit if earlier else 0, None
    if dates.end is None or log.picked.is_cut_short:
        return Coverage(last, False, last, list(dict.fromkeys(gaps)), dates.end, habit)

    stop = None if any(end == dates.end for _, end in gaps) else stops_before(seen.times, dates.end)
    # A folder whose events are all from before its date is that of an export.
    if stop is not None and stop < dates.end and (dates.is_window or dates.end - stop < _SHORTEST_DAY):
        silence = stop, dates.end
    cut, doubt = silence if habit > 0 else None, silence if habit == 0 else None
    gaps += [cut] if cut else []
    if earlier and earlier.doubt and not silence and _is_empty(earlier.doubt, dates, seen.hours):
        gaps.append(earlier.doubt)
    if stop is not None:
        habit = int(np.clip(habit + (-1 if silence else 1), -_LONGEST_HABIT, _LONGEST_HABIT))

    end = complete = dates.end if dates.is_window else last
    if silence:
        complete = silence[0]
    elif dates.last_hour_end is not None:
        complete = min(max(dates.last_hour_end, last), dates.end)
    return Coverage(end, dates.is_window, complete, list(dict.fromkeys(gaps)), dates.end, habit, cut, doubt)


def _is_empty(gap: Gap, dates: NamedDates, hours: Counter[int]) -> bool:
    """A folder's date may be that of an export, whose events reach into the days without a folder."""
    inside = sum(count for hour, count in hours.items() if gap[0] <= hour * HOUR < gap[1])
    return inside <= _SPILT * hours.total() / (dates.days or 1)


def _not_read_before(gap: Gap, earlier: LogState) -> Gap | None:
    """What lies before today's start has been read by earlier runs, unless they ended a day or more before it."""
    start, stop = gap
    if start > EARLIEST:
        return gap
    if earlier.named_end is None:
        return None
    # A few events spill over a folder's end. Only a folder that is named after its first day reaches far past it.
    reached = earlier.end if earlier.end - earlier.named_end > _SHORTEST_DAY // 2 else earlier.named_end
    return (reached, stop) if stop - reached >= _SHORTEST_DAY else None
