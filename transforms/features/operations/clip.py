"""`clip`."""

from typing import Self

from pydantic import Field, model_validator

from recprep.schemas.model import Section
from recprep.transforms.core.absent import is_missing
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType
from recprep.transforms.features.operations.link import Arithmetic


class Clip(Arithmetic):
    """An int64 stays one, and a time stays a time, where the bounds are whole numbers."""

    name = "clip"
    summary = "Bound the values."
    by_position = True

    class Options(Section):
        min: float | None = Field(None, description="The lowest value.")
        max: float | None = Field(None, description="The highest value.")

        @model_validator(mode="after")
        def _is_a_range(self) -> Self:
            if self.min is None and self.max is None:
                raise ValueError("give min, max or both")
            if self.min is not None and self.max is not None and self.min > self.max:
                raise ValueError(f"min {self.min} is above max {self.max}")
            return self

    def _stays_whole(self, first: ColumnType) -> bool:
        bounds = (bound for bound in (self.options.min, self.options.max) if bound is not None)
        return first.dtype != "float32" and all(bound.is_integer() and abs(bound) < 2**63 for bound in bounds)

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        if self._stays_whole(first):
            return ColumnType("int64", first.length, clock=first.clock)
        return super().result(first)

    def compute(self, operands: Operands) -> Tensor:
        if self._stays_whole(operands.first.type):
            return tf.where(is_missing(operands.values), operands.values, self.formula(operands.values, operands))
        return super().compute(operands)

    def formula(self, numbers: Tensor, operands: Operands) -> Tensor:
        for bound, limit in ((self.options.min, tf.maximum), (self.options.max, tf.minimum)):
            if bound is not None:
                numbers = limit(numbers, numbers.dtype.as_numpy_dtype(bound))
        return numbers
