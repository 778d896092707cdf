"""Absent values: what counts as absent, defaults, and the zeros that are stored for the rest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recprep.schemas.features import Field, Scalar
from recprep.transforms.core.column import Column, Literals, Operation, derive
from recprep.transforms.core.maths import Array, Maths
from recprep.transforms.core.stack import Marks, Stack, as_held, either, equals, marker
from recprep.transforms.core.step import Operands
from recprep.transforms.core.types import ColumnType


def counts_as_missing(xp: Maths, values: Array, nulls: Sequence[Scalar], only_finite: bool) -> Marks:
    """Which of a field's logged values are missing, in a file and in a request alike. See `Field.nulls`."""
    found = either(~xp.isfinite(values) if only_finite else None, *(equals(xp, values, null) for null in nulls))
    return None if found is None else xp.unless_empty(found)


class Replacing(Operation):
    """An operation that replaces some values, and leaves the others as they are."""

    reversible = keeps_values = by_position = True

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return first


@dataclass(frozen=True)
class IgnoreValue(Replacing):
    """Makes a value count as absent, and takes it out of variable-length lists."""

    name = "ignore_val"

    value: Scalar

    def compute(self, operands: Operands) -> Stack:
        xp, stack = operands.xp, operands.first.stack
        if isinstance(self.value, float) and not math.isfinite(self.value):  # Reading has made these missing.
            ignored = operands.first.lacks_value()
        else:
            ignored = xp.unless_empty(stack.among_present(equals(xp, stack.values, self.value)))
        if ignored is None or stack.splits is None:
            return operands.result(stack.values, either(stack.absent, ignored))
        kept = xp.flatnonzero(~xp.reshape(ignored, [-1]))
        return stack.moved(lambda each: xp.take(each, kept, 1), xp.searchsorted(kept, stack.splits))

    @property
    def thresholds(self) -> Sequence[Scalar]:
        return [self.value]

    def definition(self) -> Mapping[str, Any]:
        return {"value": Literals.of(self.value)}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"ignore {self.value!r} in {names}"


@dataclass(frozen=True)
class UseDefault(Replacing):
    name = "default_val"

    value: Scalar

    def compute(self, operands: Operands) -> Stack:
        return operands.result(operands.first.stack.filled(operands.xp, self.value))

    def constants(self, column: Column) -> Sequence[Scalar]:
        return [self.value]

    def definition(self) -> Mapping[str, Any]:
        return {"value": Literals.of(self.value)}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"default {names} to {self.value!r}"


@dataclass(frozen=True)
class DefaultForEmpty(UseDefault):
    """Gives a key that is an empty text the default, which it would take in a CSV file."""

    name = "default_for_empty"

    def compute(self, operands: Operands) -> Array:
        xp, values = operands.xp, operands.values
        return xp.replace(values, equals(xp, values, b""), as_held(values, self.value))

    def definition(self) -> None:  # type: ignore[override]
        return None

    def describe(self, names: str, others: Sequence[str]) -> str:
        return ""


@dataclass(frozen=True)
class FillAbsent(Replacing):
    """Stores what is still absent as zeros or empty bytes."""

    name = "zeros"

    def compute(self, operands: Operands) -> Stack:
        return operands.result(operands.first.stack.filled(operands.xp))

    def unfilled(self, column: Column) -> Sequence[Column]:
        return column.inputs[0].unfilled

    def definition(self) -> None:
        return None


@dataclass(frozen=True)
class MarkAbsent(Replacing):
    """Stores what is still absent as its dtype's marker. A bool becomes an int64, which has room for one."""

    name = "markers"

    def result(self, first: ColumnType, *others: ColumnType) -> ColumnType:
        return replace(first, dtype="int64") if first.dtype == "bool" else first

    def compute(self, operands: Operands) -> Stack:
        first = operands.first
        return operands.result(first.stack._replace(values=first.numbers).filled(operands.xp, marker(first.type.dtype)))

    def definition(self) -> None:
        return None


def without_ignored(column: Column, field: Field) -> Column:
    return column if field.ignore is None else derive(IgnoreValue(field.ignore), column)


def with_default(column: Column, field: Field) -> Column:
    return column if field.default is None else derive(UseDefault(field.default), column)


def with_rules(column: Column, field: Field) -> Column:
    """The column after the field's `ignore_val` and `default_val`."""
    return with_default(without_ignored(column, field), field)


_FILL_ABSENT = FillAbsent()


def with_zeros(column: Column) -> Column:
    return derive(_FILL_ABSENT, column)
