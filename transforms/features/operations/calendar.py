"""`calendar`."""

import bisect
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np
from pydantic import Field

from recprep.schemas.model import Section
from recprep.schemas.times import Timezone, zone
from recprep.transforms.core.column import Column
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.times import lacks_time, require_milliseconds
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Link

_DAY = 86_400
_DAYS_IN_400_YEARS = 146_097
_FIRST_DAYS = np.arange(400 * 12).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
"""Of each month of the 400 years from 1970, after which the calendar repeats."""
_ZONE_DAYS = 47_482
"""From 1970 to 2100. Outside, a zone keeps its first or last offset."""


@functools.cache
def offset_changes(timezone: str) -> tuple[list[int], list[int]]:
    """The seconds at which a zone's offset changes, and the offsets before, between and after them.

    >>> changes, offsets = offset_changes("Europe/Paris")
    >>> changes[0], offsets[:2]
    (196819200, [3600, 7200])
    """
    rules = zone(timezone)

    def offset(second: int) -> int:
        return (datetime.fromtimestamp(second, rules).utcoffset() or timedelta()) // timedelta(seconds=1)

    daily = [offset(day * _DAY) for day in range(1 if rules.utcoffset(None) is not None else _ZONE_DAYS)]
    days = np.flatnonzero(np.diff(daily)).tolist()
    changes = [
        day * _DAY + bisect.bisect(range(_DAY), False, key=lambda at: offset(day * _DAY + at) != daily[day])
        for day in days
    ]
    return changes, [daily[0], *(daily[day + 1] for day in days)]


@dataclass(frozen=True)
class Calendar(Link):
    """The hour from 0, the weekday from 0 for Monday, the day from 1 or the month from 1."""

    name = "calendar"
    summary = "A time's hour, weekday, day or month."
    accepts = ("int64",)
    by_position = True

    offsets: Any = field(default=None, repr=False)
    """For a restored one: its zone's `offset_changes` as the job knew them, which a server may know otherwise."""

    class Options(Section):
        part: Literal["hour", "weekday", "day", "month"] = Field(
            description="An hour is 0 to 23, a weekday 0 (Monday) to 6, a day 1 to 31 and a month 1 to 12."
        )
        timezone: Timezone | None = Field(
            None, description="Whose clock and calendar, such as `Europe/Paris`; by default the field's own zone."
        )

    def attach(self, feature: str, position: int, first: Column, *others: Column) -> Column:
        if self.options.timezone:
            return super().attach(feature, position, first)
        timezone = first.type.clock.timezone if first.type.clock else "UTC"
        return Calendar(self.options.model_copy(update={"timezone": timezone})).attach(feature, position, first)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType("int64", first.length)

    def saved(self) -> Mapping[str, Any]:
        return {**super().saved(), "offsets": offset_changes(self.options.timezone)}

    def compute(self, operands: Operands) -> Stack:
        require_milliseconds(operands, operands.first, dated=True)
        xp, seconds = operands.xp, operands.values // 1000
        changes, offsets = operands.once(self._zone)
        seconds += xp.take(offsets, xp.count_reached(changes, seconds)) if changes.size else offsets[0]
        return operands.result(self._part(xp, seconds), lacks_time(operands.first))

    def _zone(self) -> tuple[np.ndarray, np.ndarray]:
        changes, offsets = self.offsets or offset_changes(self.options.timezone)
        return np.array([[changes]], np.int64), np.array(offsets, np.int64)

    def _part(self, xp: Maths, seconds: Array) -> Array:
        if self.options.part == "hour":
            return xp.remainder(seconds // 3600, 24)
        if self.options.part == "weekday":
            return xp.remainder(seconds // _DAY + 3, 7)
        days = xp.remainder(seconds // _DAY, _DAYS_IN_400_YEARS)
        months = xp.count_reached(_FIRST_DAYS[None, None], days) - 1
        return 1 + (xp.remainder(months, 12) if self.options.part == "month" else days - xp.take(_FIRST_DAYS, months))
