"""Step 7: downcasting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recprep.schemas import steps
from recprep.schemas.features import Dtype
from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import equals
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import NUMBERS, ColumnType

# The largest finite value, and the smallest that rounds to infinity.
_FLOAT_LIMITS = {"float16": (65504.0, 65520.0), "bfloat16": ((2 - 2**-7) * 2.0**127, (2 - 2**-8) * 2.0**127)}


@dataclass(frozen=True)
class Downcasting(Operation):
    """Rounds to nearest even. A value that does not fit makes its row bad, or is clipped if asked, as at serving.

    >>> from recprep.transforms.core.on_arrow import evaluate
    >>> evaluate(Downcasting("uint8", clip=True), [[2.5, 300.0, -1.0]])
    [[2, 255, 0]]
    """

    name = "downcast"
    by_position = True

    dtype: Dtype
    clip: bool = False

    @property
    def can_reject(self) -> bool:
        return not self.clip

    @property
    def loss(self) -> str:
        return f"to {self.dtype}"

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return replace(first, dtype=self.dtype, clock=None)

    def cardinality(self, column: Column, fit: Fit) -> int | None:
        return column.inputs[0].operation.cardinality(column.inputs[0], fit)

    def unfilled(self, column: Column) -> Sequence[Column]:
        return column.inputs[0].unfilled

    def definition(self) -> Mapping[str, Any]:
        """Without `clip`, which decides only whether a row is written."""
        return {"dtype": self.dtype}

    def compute(self, operands: Operands) -> Array:
        xp, first, values = operands.xp, operands.first, operands.values
        if first.type.dtype == "bool" or self.dtype == "float32":
            return xp.astype(values, self.dtype)
        if self.dtype == "bool":
            fitting = ~equals(xp, values, 0)
            misfit = xp.unless_empty(fitting & (values != 1))
        elif self.dtype == "uint8":
            values = xp.rint(values) if first.is_float else values
            misfit = xp.unless_empty(~((values >= 0) & (values <= 255)))
            # The graph optimizer may turn `~(values > 0)` into `values <= 0`, which is false for NaN.
            fitting = values if misfit is None else xp.where(values > 0, xp.minimum(values, 255), 0)
        else:
            largest, overflow = _FLOAT_LIMITS[self.dtype]
            values = values if first.is_float else _round_to_odd(xp, values)
            size = xp.abs(values)
            misfit = xp.unless_empty(size >= overflow)
            misfit = None if misfit is None else misfit & (size < math.inf)
            fitting = values if misfit is None else xp.where(misfit, xp.sign(values) * largest, values)
        if misfit is not None and not (self.clip or operands.run.serving):
            detail = f"{{}} does not fit in {self.dtype}; choose a wider dtype, or set preprocess.downcast.clip"
            operands.reject(first, misfit, f"does not fit in {self.dtype}", detail)
        return xp.astype(fitting, self.dtype)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"downcast {names} to {self.dtype}{', clipping' if self.clip else ''}"


def _round_to_odd(xp: Maths, integers: Array) -> Array:
    """The float32 from which a second rounding gives what one rounding of the integer would."""
    exact, nearest = xp.astype(integers, "float64"), xp.astype(integers, "float32")
    rounded = xp.astype(nearest, "float64")
    toward_zero = xp.view(nearest, "int32") - xp.astype(xp.abs(rounded) > xp.abs(exact), "int32")
    return xp.view(toward_zero | xp.astype(rounded != exact, "int32"), "float32")


def downcast(config: steps.Downcast, columns: Mapping[str, Column]) -> dict[str, Column]:
    return {
        name: derive(Downcasting(dtype, config.clip), require("preprocess.downcast.features", name, columns, *NUMBERS))
        for name, dtype in config.features.items()
    }
