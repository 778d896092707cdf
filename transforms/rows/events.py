"""The operations around joins: checking a row's time and keys, and a label as later rows see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from recprep.schemas.joins import EVENT_TIMES
from recprep.schemas.times import NEVER
from recprep.transforms.core.column import Column, Operation, derive
from recprep.transforms.core.maths import Array
from recprep.transforms.core.stack import Stack, either
from recprep.transforms.core.step import Operands
from recprep.transforms.core.times import require_milliseconds
from recprep.transforms.core.types import FLAG, INTEGER, ColumnType

TIME, LATE, KEYED, RANK, UNSEEN = (f"\0{name}" for name in ("time", "late", "keyed", "rank", "unseen"))
"""`UNSEEN` marks the rows that fail a condition which needs no join. No aggregate sees them."""
DUPLICATE, PLACE_IN_LINE = "\0duplicate", "\0place in line"
"""Whether `unique` drops a row, and the field by which it chooses."""
ENDS_GROUP, GROUP_SPLIT = "\0ends group", "\0group split"
"""The first is absent but in a group's last row. The second is the last of the splits of a group's rows."""
GROUP_ENGAGED = "\0group engaged"
"""It is 1 in the rows of a group that has a positive, which downsampling therefore keeps."""
OUTSIDE_CORE = "\0outside core"
"""Whether `k_core` drops a row."""
_ADVICE = "leave such rows out with a filter, `op: present`"


@dataclass(frozen=True)
class CheckTimes(Operation):
    """A row without a time is bad, and has one beyond all that a join can sort."""

    name = "checked_time"

    partners: str
    """The times that it is compared with, in words."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return INTEGER

    def compute(self, operands: Operands) -> Array:
        times, values = operands.first, operands.values
        require_milliseconds(operands, times, beside=self.partners)
        operands.reject_marked(times, times.absent, "absent time", f"the time is absent; {_ADVICE}")
        out_of_range = (values < EVENT_TIMES[0]) | (values > EVENT_TIMES[1])
        operands.reject(times, out_of_range, "time out of range", "{} ms is not a time between the years 1831 and 2387")
        return Stack(operands.xp.replace(values, times.absent, NEVER))


@dataclass(frozen=True)
class Fingerprint(Operation):
    """An int64 that stands for a key, where it only matters which rows have the same."""

    name = "fingerprint"
    only_hashes = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return INTEGER

    def compute(self, operands: Operands) -> Stack:
        return Stack(operands.xp.view(operands.first.fingerprints(), "int64"))


@dataclass(frozen=True)
class HasKey(Operation):
    """Whether a row has every part of a key."""

    name = "has_key"
    only_hashes = True
    stacks = False

    of: str = ""
    """What the key is of, such as a session, if a row that lacks one is bad."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return FLAG

    def compute(self, operands: Operands) -> Stack:
        keys = [operands.first, *operands.others]
        lacking = [key.lacks_key() for key in keys]
        if self.of:
            detail = f"the key of the {self.of} is absent; {_ADVICE}"
            for key, where in zip(keys, lacking, strict=True):
                operands.reject_marked(key, where, f"absent key of the {self.of}", detail)
        return Stack(~operands.first.spelt_out(either(*lacking)))


@dataclass(frozen=True)
class OnlyWhere(Operation):
    """Makes a value absent where its second input is false."""

    name = "only_where"
    keeps_values = by_position = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return first

    def compute(self, operands: Operands) -> Stack:
        first, (condition,) = operands.first, operands.beside()
        return operands.result(first.values, first.spelt_out(first.absent) | ~condition.values)

    def parents(self, column: Column) -> Sequence[Column]:
        return column.inputs[:1]

    def definition(self) -> None:
        return None


@dataclass(frozen=True)
class LabelValue(Operation):
    """A finished label as a float, for later rows to aggregate. It is absent where one of its other inputs is."""

    name = "label_value"
    by_position = True

    dtype: Literal["float32", "float64"] = "float32"
    exact: bool = False
    """Whether it is copied or tested for equality, so that an integer must not be rounded."""

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return ColumnType(self.dtype, first.length)

    def in_full(self, column: Column) -> Column:
        label, *logged = column.inputs
        return derive(replace(self, dtype="float64"), label.in_full, *logged, name=column.name)

    def compute(self, operands: Operands) -> Stack:
        xp, label = operands.xp, operands.first
        values = xp.astype(label.values, self.dtype)
        if self.exact and label.type.dtype == "int64":
            detail = (
                "a join takes a label as a float, which would round {}; give the task another name with `from`, "
                "and let the join take the field"
            )
            too_large = xp.abs(values) >= (2.0**24 if self.dtype == "float32" else 2.0**53)
            operands.reject(label, too_large, "inexact label", detail, fatal=True)
        lacking = [xp.any(other.absent, 2) for other in operands.others if other.absent is not None]
        return Stack(values, either(xp.nowhere(values), *lacking) if lacking else None)

    def definition(self) -> Mapping[str, Any]:
        return {}
