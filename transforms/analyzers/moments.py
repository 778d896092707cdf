"""Count, mean, deviation and range of each column. Absent and non-finite values never enter them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recprep.transforms.analyzers.base import NumericAnalyzer, as_table
from recprep.transforms.core.coded import AnyColumn, Coded
from recprep.transforms.core.compiled import kernel

_BLOCK = 256


class Moments(NumericAnalyzer):
    """The state's rows are count, mean, summed squared deviations, minimum and maximum. Chan's formula merges them."""

    kept = ("count", "mean", "deviation")

    _total: np.ndarray | None = None

    @classmethod
    def have_spread(cls, statistics: Mapping[str, Any]) -> list[bool]:
        return [deviation > 0 for deviation in statistics["deviation"]]

    def add(self, column: AnyColumn) -> None:
        values, absent = as_table(column.values if isinstance(column, Coded) else column)
        weights = (column.counts()[:, None] * ~absent if isinstance(column, Coded) else ~absent).astype(np.int32)
        part = np.repeat([[0], [0], [0], [np.inf], [-np.inf]], values.shape[1], axis=1)
        _measure(np.require(values, requirements=["C", "A", "W"]), weights, *part)
        self._total = part if self._total is None else self.merge_states([self._total, part])

    def state(self) -> np.ndarray:
        assert self._total is not None, "nothing was added"
        return self._total

    def merge_states(self, states: Sequence[np.ndarray]) -> np.ndarray:
        count, mean, squares, low, high = states[0]
        for other in states[1:]:
            total, gap = count + other[0], other[1] - mean
            share = other[0] / np.maximum(total, 1)
            count, mean, squares = total, mean + gap * share, squares + other[2] + gap**2 * count * share
            low, high = np.minimum(low, other[3]), np.maximum(high, other[4])
        return np.array([count, mean, squares, low, high])

    def statistics(self, state: np.ndarray) -> dict[str, Any]:
        count, mean, squares = state[:3]
        low, high = np.where(count > 0, state[3:], 0)
        deviation = np.where(high > low, np.sqrt(squares / np.maximum(count, 1)), 0)
        # Rounding far below float32's precision hides the last bits, which depend on how the rows were batched.
        grid = np.ldexp(1.0, np.frexp(deviation)[1] - 36)
        mean, deviation = (np.round(value / grid) * grid for value in (mean, deviation))
        found = {"count": count.astype(np.int64), "mean": mean, "deviation": deviation, "min": low, "max": high}
        return {name: found[name].tolist() for name in self.kept or ()}


class Range(Moments):
    """The extremes are raw values, so only the operation that needs them has them written."""

    kept = ("count", "min", "max")

    @classmethod
    def have_spread(cls, statistics: Mapping[str, Any]) -> list[bool]:
        return [low < high for low, high in zip(statistics["min"], statistics["max"], strict=True)]


@kernel
def _measure(values: np.ndarray, weights: np.ndarray, count: Any, mean: Any, squares: Any, low: Any, high: Any) -> None:
    """Fills in a new state, in blocks of rows that stay in the cache while their columns are gone through."""
    for centred in (False, True):
        for first in range(0, len(values), _BLOCK):
            for column in range(values.shape[1]):
                seen, total, centre, least, most = 0, 0.0, mean[column], low[column], high[column]
                for row in range(first, min(first + _BLOCK, len(values))):
                    value = np.float64(values[row, column])
                    weight = weights[row, column] * np.isfinite(value)
                    if centred:
                        total += weight * ((value if weight else centre) - centre) ** 2
                        continue
                    seen, total = seen + weight, total + weight * (value if weight else 0.0)
                    least, most = min(least, value if weight else np.inf), max(most, value if weight else -np.inf)
                if centred:
                    squares[column] += total
                else:
                    count[column] += seen
                    mean[column], low[column], high[column] = centre + total, least, most
        for column in range(0 if centred else values.shape[1]):
            mean[column] /= max(count[column], 1)
