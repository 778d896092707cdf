"""Answering measures for records that fit in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.grouped import Grouped, group
from recprep.transforms.keyed.measures import OWN, WEIGHT, Measure, Reach, by_side, flags, with_terms
from recprep.transforms.keyed.ranges import Stretches, extremes, running_sum
from recprep.transforms.keyed.records import END_OF_TIME, GROUP_PLACE, NOBODY, PLACE, POSITION

Column = Any
"""An Arrow array, or `Stretches`."""


@dataclass(frozen=True)
class Answers:
    """Joined columns for the rows at `positions`. Those that are not `telling` see nothing."""

    positions: np.ndarray
    columns: Mapping[str, Column]
    telling: np.ndarray

    def batches(self, size: int) -> Iterator[pa.RecordBatch]:
        """The telling rows, about `size` bytes at a time."""
        rows = np.flatnonzero(self.telling)
        width = sum(each.most_bytes() if isinstance(each, Stretches) else 8 for each in self.columns.values())
        step = max(size // max(width, 1), 1)
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            columns = {name: _taken(column, part) for name, column in self.columns.items()}
            yield pa.record_batch({POSITION: self.positions[part]} | columns)


def _taken(column: Column, rows: np.ndarray) -> pa.Array:
    if isinstance(column, Stretches):
        return column.take(rows)
    return column if len(rows) == len(column) else arrow.take(column, rows)


def sweep(measures: Sequence[Measure], sides: Mapping[str, pa.RecordBatch], asked: range | None = None) -> Answers:
    """Answers for the `asked` records of the side `OWN`, or for all. Each side has been through `with_terms`."""
    grouped = dict(zip(sides, group(*sides.values()), strict=True))
    own, used = grouped[OWN], {measure.side for measure in measures}
    for side in {measure.side for measure in measures if measure.reach == Reach()} - {OWN}:
        grouped[side].refuse_repeats(side)
    wanted = np.ones(len(own), bool) if asked is None else (own.order >= asked.start) & (own.order < asked.stop)
    wanted &= own[POSITION].to_numpy() != NOBODY
    if OWN not in used and len(own):
        has_events = np.zeros(max(side.codes.max(initial=0) for side in grouped.values()) + 1, bool)
        for side in used:
            has_events[grouped[side].codes] = True
        wanted &= has_events[own.codes]
    return _answer(measures, grouped, np.flatnonzero(wanted))


def unanswered(measures: Sequence[Measure], empty: Mapping[str, pa.RecordBatch]) -> pa.RecordBatch:
    """The one row of answers for a row that sees nothing, from an empty batch of each side."""
    first = np.zeros(1, np.int64)
    own = Grouped(pa.record_batch({ORDER: first}), first, first)
    views = {side: _View(own, first, *group(with_terms(empty[side], some))) for side, some in by_side(measures).items()}
    columns = {each.name: views[each.side].measure(replace(each, reach=Reach())) for each in measures}
    columns |= {each.name: pa.nulls(1, pa.int64()) for each in measures if each.op == "rank"}
    return pa.record_batch({name: column.take(first) for name, column in columns.items()})


def _answer(measures: Sequence[Measure], grouped: Mapping[str, Grouped], rows: np.ndarray) -> Answers:
    views = {side: _View(grouped[OWN], rows, grouped[side]) for side in by_side(measures)}
    columns = {measure.name: views[measure.side].measure(measure) for measure in measures}
    telling = np.zeros(len(rows), bool)
    for measure in measures:
        if measure.op in ("any", "seconds_until", "rank"):
            column = columns[measure.name]
            telling |= flags(column if measure.op == "any" else column.is_valid())
    return Answers(_taken(grouped[OWN][POSITION], rows).to_numpy(), columns, telling)


class _View:
    """What some rows see of one side. Measures with the same edges or terms share the work."""

    def __init__(self, own: Grouped, rows: np.ndarray, events: Grouped) -> None:
        self._own, self._rows, self._events = own, rows, events
        asked = slice(None) if len(rows) == len(own) else rows
        self._codes, self._times = own.codes[asked], own.times[asked]
        self._edges: dict[object, np.ndarray] = {}
        self._sums: dict[str, np.ndarray] = {}

    def measure(self, measure: Measure) -> Column:
        op = measure.op
        if op == "rank":
            later = self._sum(WEIGHT, self._rows + 1, self._edge(END_OF_TIME))
            return pa.array(later, mask=later >= (measure.length or 0))
        low, high = self._range(measure.reach)
        if op in ("last", "seconds_since", "seconds_until"):
            return self._pick(measure, low, high)
        count = self._sum(measure.counts, low, high)
        if op in ("count", "any", "flag"):
            return pa.array(count if op == "count" else count > 0 if op == "any" else np.minimum(count, 1))
        if op in ("min", "max"):
            terms = self._events[measure.term(op)].to_numpy()
            return pa.array(extremes(np.minimum if op == "min" else np.maximum, terms, low, high), mask=count == 0)
        names = [name for name in self._events.records.schema.names if name.startswith(measure.counts)]
        total = np.zeros(len(low))
        for power in sorted((int(end) for name in names if (end := name[len(measure.counts) :])), reverse=True):
            total += self._sum(f"{measure.counts}{power}", low, high) * 2.0**power
        (mean, worth), dtype = measure.prior, _float_type(measure)
        with np.errstate(all="ignore"):
            if op == "sum":
                return pa.array(total.astype(dtype))
            return pa.array(((total + mean * worth) / (count + worth)).astype(dtype), mask=count + worth == 0)

    def _range(self, reach: Reach) -> tuple[np.ndarray, np.ndarray]:
        start = -END_OF_TIME if reach.start is None else reach.start  # From any time, that reaches the beginning.
        stop = END_OF_TIME if reach.stop is None else reach.stop
        low, high = self._edge(start), self._own_places() if reach.ties else self._edge(stop)
        if reach.until_next:
            if "next" not in self._edges:
                self._edges["next"] = self._events.before(self._codes, self._own.next_times()[self._rows])
            high = np.minimum(high, self._edges["next"])
        return low, np.maximum(low, high)

    def _own_places(self) -> np.ndarray:
        """Where each row, or else its group's first, stands among the events of its instant."""
        if self._events is self._own:
            return self._rows
        if "ties" not in self._edges:
            theirs, mine = self._events[PLACE].to_numpy(), self._own[GROUP_PLACE].to_numpy()[self._rows]
            low, high = self._edge(0).copy(), self._edge(1).copy()
            while len(rows := np.flatnonzero(low < high)):
                middle = (low[rows] + high[rows]) // 2
                is_before = theirs[middle] < mine[rows]
                low[rows[is_before]], high[rows[~is_before]] = middle[is_before] + 1, middle[~is_before]
            self._edges["ties"] = low
        return self._edges["ties"]

    def _edge(self, offset: int) -> np.ndarray:
        if offset not in self._edges:
            self._edges[offset] = self._events.before(self._codes, self._times, offset)
        return self._edges[offset]

    def _sum(self, column: str, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        if column == WEIGHT and WEIGHT not in self._events.records.schema.names:
            return high - low
        sums = self._running(column)
        return sums[high] - sums[low]

    def _running(self, column: str) -> np.ndarray:
        if column not in self._sums:
            self._sums[column] = running_sum(self._events[column].to_numpy(zero_copy_only=False))
        return self._sums[column]

    def _pick(self, measure: Measure, low: np.ndarray, high: np.ndarray) -> Column:
        values = self._events[measure.of] if measure.of else pa.array(self._events.times)
        if measure.where:
            before = self._running(measure.where)
            values, low, high = values.filter(self._events[measure.where]), before[low], before[high]
        if measure.op == "last":
            return Stretches(values, np.maximum(low, high - (measure.length or 1)), high, bool(measure.length))
        times = np.append(values.to_numpy(), 0)
        passed = times[low] - self._times if measure.op == "seconds_until" else self._times - times[high - 1]
        return pa.array(((passed - measure.delay) / 1000).astype(_float_type(measure)), mask=low == high)


def _float_type(measure: Measure) -> type[np.floating]:
    return np.float64 if measure.precise else np.float32
