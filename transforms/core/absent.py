"""Absent values: their markers, what counts as absent, defaults, and the zeros that are stored for the rest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recprep.schemas.features import MISSING, Field, Scalar
from recprep.transforms.core import hashing
from recprep.transforms.core.column import Column, Literals, Operation, derive
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.step import Operands, Stack
from recprep.transforms.core.types import ColumnType


def marker(dtype: Any) -> Scalar:
    return MISSING[{"string": "bytes", "float64": "float32"}.get(dtype.name, dtype.name)]


def missing_value(dtype: Any) -> Tensor:
    return tf.constant(marker(dtype), dtype)


def equals(values: Tensor, value: Scalar) -> Tensor:
    """A uint64 is a string that came in as its fingerprint."""
    if values.dtype == tf.uint64:
        return tf.equal(hashing.fingerprint(values), hashing.fingerprint(tf.constant(value)))
    return tf.equal(values, tf.constant(value, values.dtype))


def is_missing(values: Tensor) -> Tensor:
    if values.dtype == tf.bool:
        return tf.zeros_like(values)
    return equals(values, MISSING["bytes"] if values.dtype == tf.uint64 else marker(values.dtype))


def has_no_value(values: Tensor) -> Tensor:
    """True where a value is absent or not finite."""
    return is_missing(values) | ~tf.math.is_finite(values) if values.dtype.is_floating else is_missing(values)


def is_no_key(values: Tensor) -> Tensor:
    """True where a value is absent or an empty text, since a CSV file cannot tell the two apart."""
    is_text = values.dtype in (tf.string, tf.uint64)
    return is_missing(values) | equals(values, b"") if is_text else is_missing(values)


def fill(values: Tensor, filler: Scalar | None = None) -> Tensor:
    """Replaces absent values, by default with zero or empty bytes."""
    if filler is None:
        filler = b"" if values.dtype == tf.string else 0
    return tf.where(is_missing(values), tf.constant(filler, values.dtype), values)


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

    def compute(self, operands: Operands) -> Tensor | Stack:
        if not operands.first.type.ragged:
            return tf.where(self._kept(operands.values), operands.values, missing_value(operands.values.dtype))
        (lists,) = operands.first.stack.unstack()
        return Stack.of([tf.ragged.boolean_mask(lists, lists.with_values(self._kept(lists.values)))])

    def _kept(self, values: Tensor) -> Tensor:
        if isinstance(self.value, float) and not math.isfinite(self.value):  # Reading has made these missing.
            return ~has_no_value(values)
        return ~equals(values, self.value)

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

    def compute(self, operands: Operands) -> Tensor:
        return fill(operands.values, self.value)

    def constants(self, column: Column) -> Sequence[Scalar]:
        return [self.value]

    def definition(self) -> Mapping[str, Any]:
        return {"value": Literals.of(self.value)}

    def describe(self, names: str, others: Sequence[str]) -> str:
        return f"default {names} to {self.value!r}"


@dataclass(frozen=True)
class DefaultForEmpty(UseDefault):
    """Gives a key that is an empty text the default, which it would take in a CSV file."""

    def compute(self, operands: Operands) -> Tensor:
        return tf.where(equals(operands.values, b""), tf.constant(self.value), operands.values)

    def definition(self) -> None:  # type: ignore[override]
        return None

    def describe(self, names: str, others: Sequence[str]) -> str:
        return ""


@dataclass(frozen=True)
class FillAbsent(Replacing):
    """Stores what is still absent as zeros or empty bytes."""

    name = "zeros"

    def compute(self, operands: Operands) -> Tensor:
        if operands.values.dtype == tf.bool:
            return operands.values
        filled = fill(operands.values)
        return tf.not_equal(filled, 0) if operands.first.type.dtype == "bool" else filled

    def unfilled(self, column: Column) -> Sequence[Column]:
        return column.inputs[0].unfilled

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
