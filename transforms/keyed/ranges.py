"""Sums, extremes and copies of many ranges of one array at once. A range is `low[i] <= place < high[i]`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.transforms.core import arrow

_DIGIT_BITS = 30
POWERS = range(-150, 128, _DIGIT_BITS)
"""Those of the digits of any float32 or int64."""


def digits(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Cuts finite numbers into whole digits, each with its power of two. Powers that no number uses are left out.

    Digits add up exactly, so a sum depends neither on the order of its terms nor on what lies beside them.

    >>> [(power, digit.tolist()) for power, digit in digits(np.array([2.5, -1.0]))]
    [(0, [2, -1]), (-30, [536870912, 0])]
    """
    rest = values.astype(np.float64)
    while largest := np.abs(rest).max(initial=0):
        power = (int(np.frexp(largest)[1]) - 1) // _DIGIT_BITS * _DIGIT_BITS
        if power < POWERS.start:  # Only a float64 has such digits, far below the least float32.
            return
        digit = np.trunc(rest * 2.0**-power)
        rest -= digit * 2.0**power
        yield power, digit.astype(np.int64)


def running_sum(values: np.ndarray) -> np.ndarray:
    """The sum of the whole numbers before each place, and of all. It may wrap around; differences are still right."""
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


def extremes(pick: np.ufunc, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """`np.minimum` or `np.maximum` of each range, as that of two stretches whose length is a power of two."""
    found, levels = np.zeros(len(low), values.dtype), np.frexp(high - low)[1] - 1
    for level in range(levels.max(initial=-1) + 1):
        if level:
            values = pick(values[: -(1 << level - 1)], values[1 << level - 1 :])
        rows = np.flatnonzero(levels == level)
        found[rows] = pick(values[low[rows]], values[high[rows] - (1 << level)])
    return found


@dataclass(frozen=True)
class Stretches:
    """A column whose rows are ranges of `values`, which may overlap. Lists are taken as views, without a copy."""

    values: pa.Array
    low: np.ndarray
    high: np.ndarray
    as_lists: bool
    """Or else a range has one value, or none for a null."""

    def take(self, rows: np.ndarray) -> pa.Array:
        low, high = self.low[rows], self.high[rows]
        if not self.as_lists:
            return self.values.take(pa.array(low, mask=low == high))
        return pa.LargeListViewArray.from_arrays(arrow.from_numbers(low), arrow.from_numbers(high - low), self.values)

    def most_bytes(self) -> int:
        """What `take` copies for a row."""
        return 16 if self.as_lists else widest(self.values)


def widest(values: pa.Array) -> int:
    """A bound on the bytes of one value."""
    if values.type.num_fields:
        return 8 + (pc.max(values.value_lengths()).as_py() or 0) * widest(values.values)
    return 8 + (pc.max(pc.binary_length(values)).as_py() or 0 if values.type == pa.large_binary() else 0)
