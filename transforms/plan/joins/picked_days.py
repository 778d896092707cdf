"""What a log's filter says of the time that it covers."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from recprep.schemas.conditions import Condition
from recprep.schemas.joins import EVENT_TIMES
from recprep.schemas.times import Clock, parse_time
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.lookups import DAY
from recprep.transforms.rows.filter import EXCLUSIONS, literal

_DAY = timedelta(1)


@dataclass(frozen=True)
class Picked:
    gaps: Sequence[tuple[int, int]] = ()
    """The stretches of time that it leaves out, before or among those that it keeps."""
    end: int | None = None
    """Where it sets a latest time."""
    is_cut_short: bool = False
    """Whether it sets a latest time or day, so that the log ends with the last row that is kept."""


def picked_by_filter(log: Declared) -> Picked:
    """A condition counts if it is on the rows' time, or on a field of days, such as that of a partition."""
    gaps, ends, is_cut_short = [], [], False
    for each in log.conditions if log.scope.time else ():
        if each.field == log.scope.time and each.value:
            times = [int(literal(log.filter_key, text, log.scope.named(each.field).field)) for text in each.value]
            spans = [(time, time + 1) for time in sorted(times)]
            ends += {"<": [spans[0][0]], "<=": [spans[0][1]]}.get(each.op, [])
        elif not (spans := _days(each, Clock(timezone=log.scope.timezone))):
            continue
        is_cut_short |= each.op in ("<", "<=", "==", "in")
        if each.op in EXCLUSIONS:
            gaps += spans
        elif each.op == ">":
            gaps.append((EVENT_TIMES[0], spans[0][1]))
        elif each.op in (">=", "==", "in"):
            befores = [EVENT_TIMES[0], *(stop for _, stop in spans)]
            gaps += [(before, start) for before, (start, _) in zip(befores, spans, strict=False) if before < start]
    return Picked(gaps, min(ends, default=None), is_cut_short)


def _days(condition: Condition, clock: Clock) -> list[tuple[int, int]]:
    """Empty unless all its values are days. A number that is excluded is more likely an id."""
    may_be_ids = condition.op in EXCLUSIONS and all(map(str.isdecimal, condition.value))
    with contextlib.suppress(ValueError):
        if not may_be_ids and all(map(DAY.fullmatch, condition.value)):
            days: list[datetime] = sorted(map(parse_time, condition.value))
            return [(clock.instant(day), clock.instant(day + _DAY)) for day in days]
    return []
