"""`bucketize`."""

from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from recprep.schemas.model import Section
from recprep.transforms.core.absent import has_no_value
from recprep.transforms.core.fit import FIRST_ID, MISSING_ID
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Link, ids


class Bucketize(Link):
    """Ids: 0 padding, 1 missing or not finite, 2 below the first boundary, and one more from each boundary on.

    >>> from recprep.transforms.core.program import evaluate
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

    def compute(self, operands: Operands) -> Tensor:
        # A float32 is compared with float32 boundaries, so that 0.7 in the data is not below 0.7 in the config.
        values = operands.values if operands.values.dtype.is_floating else tf.cast(operands.values, tf.float64)
        features, _, length = values.shape
        if self.options.boundaries:
            table = np.array([self.options.boundaries])
        else:
            columns = [found for each in operands.statistics for found in each["boundaries"]]
            table = np.array([found + [np.inf] * (self.options.quantiles - len(found)) for found in columns])
        by_column = tf.reshape(tf.transpose(values, [0, 2, 1]), [len(table), -1])
        buckets = tf.searchsorted(tf.constant(table, values.dtype), by_column, "right", tf.int64)
        buckets = tf.transpose(tf.reshape(buckets, [features, length, -1]), [0, 2, 1])
        return tf.where(has_no_value(operands.values), tf.constant(MISSING_ID, tf.int64), buckets + FIRST_ID)
