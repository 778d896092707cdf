"""Step 4: mantissa masking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.transforms.core.absent import is_missing
from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType


@dataclass(frozen=True)
class MantissaMask(Operation):
    """Clears the lowest bits of each float32, so that it compresses better. NaN stays NaN.

    >>> from recprep.transforms.core.program import evaluate
    >>> evaluate(MantissaMask(22), [[1.75, float("nan")]])
    [[1.5, nan]]
    """

    name = "mask_mantissa"
    by_position = True

    bits: int

    @property
    def loss(self) -> str:
        return f"{self.bits} mantissa bits cleared"

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return first

    def compute(self, operands: Operands) -> Tensor:
        values = operands.values
        masked = tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(values, tf.int32), -1 << self.bits), tf.float32)
        return tf.where(tf.math.is_nan(values) | is_missing(values), values, masked)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"clear {self.bits} mantissa bits of {names}"


def mask_mantissa(
    bits: Mapping[str, int], columns: Mapping[str, Column], key: str = "preprocess.mask_mantissa.features"
) -> dict[str, Column]:
    return {name: derive(MantissaMask(count), require(key, name, columns, "float32")) for name, count in bits.items()}
