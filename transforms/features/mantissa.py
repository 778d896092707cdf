"""Step 4: mantissa masking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.transforms.core.column import Column, Operation, derive, require
from recprep.transforms.core.maths import Array
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType


@dataclass(frozen=True)
class MantissaMask(Operation):
    """Clears the lowest bits of each float32, so that it compresses better. NaN stays NaN.

    >>> from recprep.transforms.core.on_arrow import evaluate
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

    def compute(self, operands: Operands) -> Array:
        xp, values = operands.xp, operands.values
        masked = xp.view(xp.view(values, "int32") & (-1 << self.bits), "float32")
        is_nan = xp.unless_empty(xp.isnan(values))
        return masked if is_nan is None else xp.where(is_nan, values, masked)

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"clear {self.bits} mantissa bits of {names}"


def mask_mantissa(
    bits: Mapping[str, int], columns: Mapping[str, Column], key: str = "preprocess.mask_mantissa.features"
) -> dict[str, Column]:
    return {name: derive(MantissaMask(count), require(key, name, columns, "float32")) for name, count in bits.items()}
