"""Step 7: downcasting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recprep.schemas import steps
from recprep.schemas.features import Dtype
from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import NUMBERS, ColumnType

# The largest finite value, and the smallest that rounds to infinity.
_FLOAT_LIMITS = {"float16": (65504.0, 65520.0), "bfloat16": ((2 - 2**-7) * 2.0**127, (2 - 2**-8) * 2.0**127)}


@dataclass(frozen=True)
class Downcasting(Operation):
    """Rounds to nearest even. A value that does not fit makes its row bad, or is clipped if asked, as at serving.

    >>> from recprep.transforms.core.program import evaluate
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

    def compute(self, operands: Operands) -> Tensor:
        values = operands.values
        if values.dtype == tf.bool or self.dtype == "float32":
            return tf.cast(values, self.dtype)
        if self.dtype == "bool":
            clipped = values = tf.not_equal(values, 0)
            misfit = values & tf.not_equal(operands.values, 1)
        elif self.dtype == "uint8":
            values = tf.math.rint(values) if values.dtype.is_floating else values
            misfit = ~((values >= 0) & (values <= 255))
            clipped = values = tf.where(values > 0, tf.minimum(values, 255), 0)
        else:
            largest, overflow = _FLOAT_LIMITS[self.dtype]
            values = values if values.dtype.is_floating else _round_to_odd(values)
            size = tf.abs(values)
            misfit = (size >= overflow) & (size < float("inf"))
            clipped = tf.where(misfit, tf.sign(values) * largest, values)
        if self.clip or operands.batch.serving:
            return tf.cast(clipped, self.dtype)
        detail = f"{{}} does not fit in {self.dtype}; choose a wider dtype, or set preprocess.downcast.clip"
        operands.reject(operands.first, misfit, f"does not fit in {self.dtype}", detail)
        return tf.cast(values, self.dtype)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"downcast {names} to {self.dtype}{', clipping' if self.clip else ''}"


def _round_to_odd(integers: Tensor) -> Tensor:
    """The float32 from which a second rounding gives what one rounding of the integer would."""
    exact, nearest = tf.cast(integers, tf.float64), tf.cast(integers, tf.float32)
    rounded = tf.cast(nearest, tf.float64)
    toward_zero = tf.bitcast(nearest, tf.int32) - tf.cast(tf.abs(rounded) > tf.abs(exact), tf.int32)
    return tf.bitcast(tf.bitwise.bitwise_or(toward_zero, tf.cast(rounded != exact, tf.int32)), tf.float32)


def downcast(config: steps.Downcast, columns: Mapping[str, Column]) -> dict[str, Column]:
    return {
        name: derive(Downcasting(dtype, config.clip), require("preprocess.downcast.features", name, columns, *NUMBERS))
        for name, dtype in config.features.items()
    }
