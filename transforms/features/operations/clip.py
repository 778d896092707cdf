"""`clip`."""

import operator
from typing import Self

from pydantic import Field, model_validator

from recprep.schemas.model import Section
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import Stack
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

    def compute(self, operands: Operands) -> Array | Stack:
        if self._stays_whole(operands.first.type):
            return self._clipped(operands.xp, operands.first.numbers, int)
        return super().compute(operands)

    def formula(self, numbers: Array, operands: Operands) -> Array:
        return self._clipped(operands.xp, numbers, float)

    def _clipped(self, xp: Maths, numbers: Array, kind: type) -> Array:
        """Libraries differ on which zero is the larger of 0.0 and -0.0, so this does not use their `maximum`."""
        for bound, is_beyond in ((self.options.min, operator.lt), (self.options.max, operator.gt)):
            if bound is not None:
                numbers = xp.replace(numbers, is_beyond(numbers, kind(bound)), kind(bound))
        return numbers
