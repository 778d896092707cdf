"""Mergeable summaries of numeric columns. Absent and non-finite values never enter them."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.schemas.features import MISSING


def _usable(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (values != values.dtype.type(MISSING[values.dtype.name]))


class Moments:
    """Count, mean, summed squared deviations and range of each column, merged with Chan's formula."""

    def __init__(self, columns: int) -> None:
        self.count, self.mean, self.squares = np.zeros((3, columns))
        self.min, self.max = np.full(columns, np.inf), np.full(columns, -np.inf)

    def add(self, values: np.ndarray) -> None:
        usable, part = _usable(values), Moments(0)
        numbers = np.where(usable, values, np.float64("nan"))
        part.min, part.max = (f.reduce(numbers, initial=i) for f, i in ((np.fmin, np.inf), (np.fmax, -np.inf)))
        part.count = np.count_nonzero(usable, axis=0)
        part.mean = np.where(usable, numbers, 0).sum(axis=0) / np.maximum(part.count, 1)
        part.squares = np.square(np.where(usable, numbers - part.mean, 0)).sum(axis=0)
        self.merge(part)

    def merge(self, other: "Moments") -> None:
        total, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(total, 1)
        self.squares = self.squares + other.squares + gap**2 * self.count * share
        self.count, self.mean = total, self.mean + gap * share
        self.min, self.max = np.minimum(self.min, other.min), np.maximum(self.max, other.max)

    def result(self) -> dict[str, Any]:
        low, high = (np.where(self.count > 0, bound, 0) for bound in (self.min, self.max))
        deviation = np.where(high > low, np.sqrt(self.squares / np.maximum(self.count, 1)), 0)
        # Rounding far below float32's precision hides the last bits, which depend on how the rows were batched.
        grid = np.ldexp(1.0, np.frexp(deviation)[1] - 36)
        mean, deviation = (np.round(value / grid) * grid for value in (self.mean, deviation))
        found = {"count": self.count.astype(np.int64), "mean": mean, "deviation": deviation, "min": low, "max": high}
        return {name: value.tolist() for name, value in found.items()}


class Quantiles:
    """tfx-bsl's sketch for each column. A boundary's rank is off by at most a twentieth of a bucket."""

    def __init__(self, columns: int, buckets: int) -> None:
        from tfx_bsl.sketches import QuantilesSketch

        self._buckets, self._seen = buckets, np.zeros(columns, bool)
        self._sketches = [QuantilesSketch(min(0.005, 0.05 / buckets), 1 << 40, 1) for _ in range(columns)]

    def add(self, values: np.ndarray) -> None:
        usable = _usable(values)
        self._seen |= usable.any(axis=0)
        for sketch, column, keep in zip(self._sketches, values.T, usable.T, strict=True):
            sketch.AddValues(pa.array(column[keep].astype(np.float64)))

    def merge(self, other: "Quantiles") -> None:
        self._seen |= other._seen
        for sketch, theirs in zip(self._sketches, other._sketches, strict=True):
            sketch.Merge(theirs)

    def result(self) -> dict[str, Any]:
        return {
            "boundaries": [
                self._boundaries(s) if seen else [] for s, seen in zip(self._sketches, self._seen, strict=True)
            ]
        }

    def _boundaries(self, sketch: Any) -> list[float]:
        inner = sketch.GetQuantiles(self._buckets).flatten().to_pylist()[1:-1]
        return sorted(set(filter(math.isfinite, inner)))
