"""`z_score` and `min_max`, with a statistic for each column of a vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recprep.transforms.core.lazy import Tensor
from recprep.transforms.features.operations.numeric import Arithmetic


class _Scale(Arithmetic):
    """Subtracts an origin and divides by a spread. A column with no spread gives zeros."""

    statistic = "moments"

    def origin_and_spread(self, statistics: Mapping[str, Any]) -> tuple[Any, Any]:
        raise NotImplementedError

    def formula(self, numbers: Tensor) -> Tensor:
        fitted = np.array([self.origin_and_spread(self.statistics(name)) for name in self.sources], np.float64)
        origin, spread = fitted[:, :1], fitted[:, 1:]
        # The graph optimizer may turn a division by a constant into this product, so it is never left the choice.
        return (numbers - origin) * np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


class ZScore(_Scale):
    def origin_and_spread(self, statistics: Mapping[str, Any]) -> tuple[Any, Any]:
        return statistics["mean"], statistics["deviation"]


class MinMax(_Scale):
    def origin_and_spread(self, statistics: Mapping[str, Any]) -> tuple[Any, Any]:
        return statistics["min"], np.subtract(statistics["max"], statistics["min"])
