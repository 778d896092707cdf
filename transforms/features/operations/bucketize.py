"""`bucketize`."""

from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from recprep.schemas.model import Section
from recprep.transforms.core.fit import FIRST_ID, MISSING_ID
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Link, ids


class Bucketize(Link):
    """Ids: 0 padding, 1 missing or not finite, 2 below the first boundary, and one more from each boundary on.

    >>> from recprep.transforms.core.on_arrow import evaluate
    >>> evaluate(Bucketize(Bucketize.Options(boundaries=[0.7])), [[0.1], [0.7], [float("nan")]])
    [[2], [3], [1]]
    """

    name = "bucketize"
    summary = "The id of the value's bucket."
    by_position = True

    class Options(Section):
        boundaries: list[float] | None = Field(None, min_length=1, description="Each starts a new bucket.")
        quantiles: int | None = Field(None, ge=2, le=10_000, description="Fit this many equally full buckets instead.")

        @model_validator(mode="after")
        def _ascends(self) -> Self:
            self.exactly_one("boundaries", "quantiles")
            if any(low >= high for low, high in pairwise(self.boundaries or ())):
                raise ValueError("boundaries must ascend")
            return self

    @property
    def statistic(self) -> str | None:
        return "quantiles" if self.options.quantiles else None

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ids(first, FIRST_ID + (self.options.quantiles or len(self.options.boundaries) + 1))

    def compute(self, operands: Operands) -> Stack:
        # A float32 is compared with float32 boundaries, so that 0.7 in the data is not below 0.7 in the config.
        xp, first = operands.xp, operands.first
        values = xp.flushed(first.values) if first.is_float else xp.astype(first.values, "float64")
        buckets = xp.count_reached(operands.once(lambda: self._boundaries(operands)), values)
        return operands.result(xp.replace(buckets + FIRST_ID, first.lacks_value(), MISSING_ID))

    def _boundaries(self, operands: Operands) -> np.ndarray:
        if self.options.boundaries:
            table = np.array([[self.options.boundaries]])
        else:
            fitted = [each["boundaries"] for each in operands.statistics]
            table = np.array(
                [[own + [np.inf] * (self.options.quantiles - len(own)) for own in each] for each in fitted]
            )
        with np.errstate(over="ignore"):
            return NumPyMaths.flushed(table.astype(np.float32)) if operands.first.is_float else table
