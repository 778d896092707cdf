"""The operations that do to a request's values what a source does to a file's."""

from dataclasses import dataclass, replace

from recprep.schemas.features import Dtype, Scalar
from recprep.schemas.names import listed
from recprep.schemas.times import LAST_SECOND, NEVER, PER_SECOND, Unit, milliseconds
from recprep.transforms.core.absent import Replacing, counts_as_missing
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack, either
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType


@dataclass(frozen=True)
class NullValues(Replacing):
    """Makes absent what its field counts as missing."""

    name = "null_values"

    nulls: tuple[Scalar, ...]
    only_finite: bool = False

    def compute(self, operands: Operands) -> Stack:
        missing = counts_as_missing(operands.xp, operands.values, self.nulls, self.only_finite)
        return operands.result(operands.values, either(operands.first.absent, missing))


@dataclass(frozen=True)
class FromInteger(Replacing):
    """A bool or a time from the int64 that a signature has for it."""

    name = "from_integer"

    dtype: Dtype
    unit: Unit | None

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return replace(first, dtype=self.dtype)

    def compute(self, operands: Operands) -> Array:
        xp, numbers = operands.xp, operands.values
        if not self.unit:
            return numbers != 0
        is_kept = either(operands.first.absent, numbers == NEVER)
        problem = f"{listed(operands.first.names)}: a time lies after the year 9999; its unit is {self.unit}"
        xp.require(is_kept | (numbers // PER_SECOND[self.unit] <= LAST_SECOND), problem)
        return xp.where(is_kept, numbers, milliseconds(numbers, self.unit))


@dataclass(frozen=True)
class UnlessNoEvent(Replacing):
    """A joined value that a request, the second input, leaves out is that of a row which saw no event."""

    name = "no_event"
    stacks = False

    def compute(self, operands: Operands) -> Stack:
        first, (given,) = operands.first, operands.others
        if given.absent is None:
            return first.stack
        is_left_out = ~operands.xp.any(~given.absent, 2)
        return operands.result(first.values, first.spelt_out(first.absent) | is_left_out)
