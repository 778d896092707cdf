"""`z_score` and `min_max`, with a statistic for each column of a vector."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recprep.transforms.core.maths import Array
from recprep.transforms.core.step import Operands
from recprep.transforms.features.operations.link import Arithmetic


class Scale(Arithmetic):
    """Subtracts an origin and divides by a spread. A column with no spread gives zeros."""

    reversible = by_position = True

    @abc.abstractmethod
    def origin_and_spread(self, statistics: Mapping[str, Any]) -> tuple[Any, Any]: ...

    def formula(self, numbers: Array, operands: Operands) -> Array:
        origin, factor = operands.once(lambda: self._origin_and_factor(operands.statistics))
        return (numbers - origin) * factor

    def _origin_and_factor(self, statistics: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """The graph optimizer may turn a division by a constant into a product, so it is never left the choice."""
        fitted = np.array([self.origin_and_spread(each) for each in statistics], np.float64)
        origin, spread = fitted[:, :1], fitted[:, 1:]
        return origin, np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


class ZScore(Scale):
    name = "z_score"
    summary = "Subtract the mean and divide by the population deviation."
    statistic = "moments"

    def origin_and_spread(self, statistics: Mapping[str, Any]) -> tuple[Any, Any]:
        return statistics["mean"], statistics["deviation"]


class MinMax(Scale):
    name = "min_max"
    summary = "Scale the train split's range to 0..1."
    statistic = "range"

    def origin_and_spread(self, statistics: Mapping[str, Any]) -> tuple[Any, Any]:
        return statistics["min"], np.subtract(statistics["max"], statistics["min"])
