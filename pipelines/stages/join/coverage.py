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


@dataclass(frozen=True)
class Coverage:
    end: int
    """How far it has been read: to the end of its window, or else to its last event."""
    is_stated: bool
    complete: int
    """The same, unless the window's last day shows that it is not all there."""
    gaps: Sequence[Gap]
    named_end: int | None
    """That of its window or its last dated folder."""
    stops_early: bool | None
    """Whether its events stop well before the end of its window. None if there are too few to tell."""

    def covers(self, starts: np.ndarray, length: int) -> np.ndarray:
        """True for each window that meets no gap."""
        covered = np.ones(len(starts), bool)
        for start, stop in self.gaps:
            if len(starts) and stop > starts.min():
                covered &= (starts >= stop) | (starts <= start - length)
        return covered


def coverage(job: Job, log: Log) -> Coverage:
    """It is known once the log's rows have been sent to their first sort."""
    return job.shared(f"coverage {log.number}", lambda: _coverage(job, log))


def earlier_log(job: Job, log: Log) -> LogState | None:
    return earlier_state(job).logs.get(log.name or "")


def first_event_after(job: Job, log: Log, time: int) -> int:
    """Or an earlier time, where the log has too many later events to know."""
    earlier = earlier_log(job, log)
    return time + 1 if earlier and earlier.end > time + 1 else first_after(_first_sent(job, log).times, time)


def days_read(job: Job, name: str | None) -> float:
    """By a log's window, or else by the times of most of its rows, or else by its folders."""
    dates, log = job.dates.get(name, NamedDates()), job.plan.logs.get(name)
    hours = _first_sent(job, log).hours if log and log.time and not dates.is_window else None
    if not hours:
        return 1 if dates.days is None else dates.days
    ordered = sorted(hours)
    shares = np.cumsum([hours[hour] for hour in ordered]) / hours.total()
    first, last = (ordered[int(shares.searchsorted(share))] for share in (_ODD_CLOCKS, 1 - _ODD_CLOCKS))
    return max(round((last + 1 - first) / 24), 1)


def _first_sent(job: Job, log: Log) -> Sent:
    sorting = (number for number, some in enumerate(log.rounds) if any(needs_sorting(job, each) for each in some))
    return result_of(job, sent(log, next(sorting, len(log.rounds))))


def _coverage(job: Job, log: Log) -> Coverage:
    dates, earlier, seen = job.dates.get(log.name, NamedDates()), earlier_log(job, log), _first_sent(job, log)
    last = max(last_time(seen.times) if seen.times else EARLIEST, earlier.end if earlier else EARLIEST)
    gaps = [*log.picked.gaps, *(gap for gap in dates.gaps if dates.is_window or _is_empty(gap, dates, seen.hours))]
    if earlier:
        gaps = [*earlier.gaps, *filter(None, (_since(gap, earlier) for gap in gaps))]
    if dates.end is None or not dates.is_window or log.picked.is_cut_short:
        return Coverage(last, False, last, list(dict.fromkeys(gaps)), dates.end, None)

    complete, ends_in_gap = dates.end, any(stop == dates.end for _, stop in gaps)
    stops_early = None if ends_in_gap else stops_before(seen.times, dates.end)
    if stops_early:
        complete = max(time for time in seen.times if time < dates.end)
        if earlier and earlier.stops_early is False:  # Otherwise it may be quiet at the end of every day.
            gaps.append((complete, dates.end))
    elif dates.last_hour_end is not None:
        complete = min(max(dates.last_hour_end, last), dates.end)
    return Coverage(dates.end, True, complete, list(dict.fromkeys(gaps)), dates.end, stops_early)


def _is_empty(gap: Gap, dates: NamedDates, hours: Counter[int]) -> bool:
    """A folder's date may be that of an export, whose events reach into the days without a folder."""
    inside = sum(count for hour, count in hours.items() if gap[0] <= hour * HOUR < gap[1])
    return inside <= _SPILT * hours.total() / (dates.days or 1)


def _since(gap: Gap, earlier: LogState) -> Gap | None:
    """What lies before today's start has been read by earlier runs, unless they ended a day or more before it."""
    start, stop = gap
    if start > EARLIEST:
        return gap
    reached = max(earlier.named_end or EARLIEST, earlier.end)
    return (reached, stop) if earlier.named_end is not None and stop - reached >= _SHORTEST_DAY else None
