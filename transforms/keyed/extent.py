"""How far a log reaches, judged by its first time and its latest ones."""

from collections.abc import Sequence

import numpy as np

from recprep.schemas.times import NEVER

_LATEST, _BEFORE_GAP, _BEFORE_A_STRAY, _SHORTEST_GAP = 1000, 100, 10, 3_600_000


def extent(times: Sequence[int] | np.ndarray, more: Sequence[int] = ()) -> list[int]:
    """The first and the latest times of both, ascending. Extents merge to the same, however a log is cut."""
    both = np.concatenate([np.asarray(times, np.int64), np.asarray(more, np.int64)])
    if len(both) > _LATEST + 1:
        first = both.min()
        both.partition(-_LATEST)
        both = np.append(both[-_LATEST:], first)
    return np.sort(both).tolist()


def last_time(times: Sequence[int]) -> int:
    """The end of an extent, but for a few events whose clock is ahead.

    They are the last tenth at most. They follow a silence of over an hour, which outlasts ten of the events before it
    for each of them, or else a hundred.

    >>> last_time([*range(50), 10**9]), last_time([*range(0, 50 * 10**8, 10**8)])
    (49, 4900000000)
    """
    for at in range(len(times) - len(times) // 10, len(times)):
        if _is_silence(times[:at], times[at], min(_BEFORE_A_STRAY * (len(times) - at), _BEFORE_GAP)):
            return times[at - 1]
    return times[-1]


def first_after(times: Sequence[int], time: int) -> int:
    """The first time of a log after `time`, or the earliest that it could be if the extent is too short to tell."""
    if len(times) > _LATEST and times[1] > time:
        return time + 1
    return next((each for each in times if each > time), NEVER)


def stops_before(times: Sequence[int], end: int) -> int | None:
    """When a log falls silent, but for strays, or its stated `end` if that is not well before it.

    None if it has too few events to tell.
    """
    before = [time for time in times if time < end]
    if len(before) < _BEFORE_GAP:
        return None
    last = last_time(before)
    return last if _is_silence([time for time in before if time <= last], end, _BEFORE_GAP) else end


def _is_silence(times: Sequence[int], until: int, outlasted: int) -> bool:
    return until - times[-1] > max(_SHORTEST_GAP, times[-1] - times[max(len(times) - outlasted, 0)])
