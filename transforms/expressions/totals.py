"""The operations of an expression that make one value of a list or a vector."""

from dataclasses import dataclass

from recprep.transforms.core.column import Operation
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.step import Operand, Operands
from recprep.transforms.core.types import INTEGER, ColumnType
from recprep.transforms.expressions.entrywise import as_final


@dataclass(frozen=True)
class Length(Operation):
    """The number of entries, missing ones too."""

    name = "len"
    stacks = has_origin = False
    only_hashes = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return INTEGER

    def compute(self, operands: Operands) -> Stack:
        splits = _splits(operands.xp, operands.first)
        return Stack((splits[1:] - splits[:-1])[None, :, None])


@dataclass(frozen=True)
class Total(Operation):
    """`count` of the entries that are true or not 0, `sum` or `mean`. Missing entries are skipped.

    With `whole`, the result is missing if any entry is.
    """

    name = "total"
    stacks = has_origin = False

    op: str
    whole: bool = False

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        is_exact = self.op == "count" or (self.op == "sum" and "float" not in first.dtype)
        return INTEGER if is_exact else ColumnType("float64")

    def compute(self, operands: Operands) -> Stack:
        xp, first = operands.xp, operands.first
        splits, lacking = _splits(xp, first), first.lacks_value()
        values = xp.flushed(first.values) if first.type.dtype == "float32" else first.values
        values = xp.reshape(xp.replace(values, lacking, 0), [-1])
        lengths = splits[1:] - splits[:-1]
        gaps = 0 * lengths if lacking is None else xp.row_sums(xp.reshape(lacking, [-1]), splits)
        absent = gaps > 0 if self.whole else xp.nowhere(gaps)
        if self.op == "count" and first.type.dtype != "bool":
            totals = xp.row_sums(values != 0, splits)
        elif self.op != "mean" and not first.is_float:
            totals = xp.row_sums(values, splits)
        else:
            sums = xp.sums(
                xp.astype(values, "float64"), xp.repeat(xp.arange(xp.size(lengths)), lengths), xp.size(lengths)
            )
            totals = sums / xp.astype(lengths - gaps, "float64") if self.op == "mean" else sums
            totals, absent = as_final(xp, totals, absent)
        return Stack(totals[None, :, None], absent[None, :, None])


def _splits(xp: Maths, operand: Operand) -> Array:
    """Gives each row's first entry and then the end, of a list or of a vector."""
    if operand.stack.splits is not None:
        return operand.stack.splits
    return xp.arange(xp.size(operand.values) // operand.type.length + 1) * operand.type.length
