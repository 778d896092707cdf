"""What a row asks of the events of its key, and the terms that the events add to the answer."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from recprep.transforms.core import arrow
from recprep.transforms.keyed.ranges import digits

OWN = ""
"""The side that holds the asking rows themselves."""

WEIGHT = "\0add"
"""Where a record stands for several, how many."""
KEPT = "\0kept"
"""Starts the name of a column in which records from an earlier run bring their terms along."""
IN_FULL, AS_LOGGED = "\0full/", "\0logged/"
"""Start the names of a column's twins, which conditions see: at the logs' precision, and before any default."""

Op = Literal["count", "sum", "mean", "min", "max", "last", "seconds_since", "seconds_until", "any", "flag", "rank"]


@dataclass(frozen=True)
class Reach:
    """A row at t sees the events with `t + start <= time < t + stop`. None leaves that end open."""

    start: int | None = None
    stop: int | None = None
    ties: bool = False
    """It sees up to its own place instead, and so the earlier rows at its instant.

    Where the events are another side than its own, that is its `GROUP_PLACE` among their `PLACE`s.
    """
    until_next: bool = False
    """It sees nothing from the time of its key's next later row on."""


@dataclass(frozen=True)
class Measure:
    """One joined column. Beside a config's ops, `any` (bool) and `flag` (int64) say whether there is an event,
    `seconds_until` looks for the first, and `rank` counts the key's later rows, if they are fewer than `length`."""

    name: str
    side: str
    op: Op
    reach: Reach = Reach()
    of: str | None = None
    where: str | None = None
    """A bool column of the side: the events that count."""
    length: int | None = None
    prior: tuple[float, float] = (0.0, 0.0)
    """A mean, and the number of events that it is worth."""
    delay: int = 0
    precise: bool = False
    """Whether a float that it works out is a float64, for conditions to see."""
    entries: int = 0
    """In a join by a list, how many each key gives."""

    def term(self, kind: str) -> str:
        """The name of a column of terms. It starts with the way in which they are combined."""
        return f"\0{kind}\1{self.of or ''}\1{self.where or ''}\1"

    @property
    def counts(self) -> str:
        """The column that says how many events each record adds."""
        return self.term("add") if self.where or (self.of and self.op != "last") else WEIGHT


def plain_name(name: str) -> str:
    """The name of the column that a twin belongs to, also inside the name of a term."""
    return name.replace(IN_FULL, "").replace(AS_LOGGED, "")


def by_side(measures: Iterable[Measure]) -> defaultdict[str, list[Measure]]:
    sides = defaultdict(list)
    for measure in measures:
        sides[measure.side].append(measure)
    return sides


def with_terms(records: pa.RecordBatch, measures: Iterable[Measure]) -> pa.RecordBatch:
    """Adds the columns that `measures` add up or take extremes of. A missing, NaN or infinite value adds nothing."""
    terms: dict[str, np.ndarray] = {}
    for op, measure in {(each.op, each.of, each.where): (each.op, each) for each in measures}.values():
        if measure.counts == WEIGHT or op in ("last", "seconds_since", "seconds_until"):
            continue
        counted = flags(records[measure.where]) if measure.where else np.ones(len(records), bool)
        if measure.of:
            column = records[measure.of]
            counted = counted & flags(column.is_valid())
            is_float = pa.types.is_floating(column.type)
            if op != "count" or is_float:
                values = (column if is_float else column.cast(pa.int64())).fill_null(0).to_numpy()
                counted &= np.isfinite(values)
        terms[measure.counts] = counted.astype(np.int64)
        if op in ("sum", "mean"):
            terms |= {f"{measure.counts}{power}": digit for power, digit in digits(np.where(counted, values, 0))}
        elif op in ("min", "max"):
            limits = np.finfo(values.dtype) if values.dtype.kind == "f" else np.iinfo(values.dtype)
            # Adding zero makes -0.0 and 0.0 one value, so that their order does not matter.
            terms[measure.term(op)] = np.where(counted, values + 0, limits.max if op == "min" else limits.min)
    for name in (name for name in records.schema.names if name.startswith(KEPT)):
        if records[name].null_count < len(records):
            term, kept = name.removeprefix(KEPT), records[name].fill_null(0).to_numpy()
            if term in terms or kept.any():
                terms[term] = np.where(flags(records[name].is_valid()), kept, terms.get(term, int(term == WEIGHT)))
    return pa.record_batch(dict(zip(records.schema.names, records.columns, strict=True)) | terms) if terms else records


def combiner(column: str) -> np.ufunc | None:
    """How the terms of a column are combined, if it holds terms."""
    return {WEIGHT: np.add, "\0min": np.minimum, "\0max": np.maximum}.get(column.partition("\1")[0])


def flags(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False) if column.null_count else arrow.numbers(column)
